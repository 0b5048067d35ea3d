package webhook

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/tools/cache"

	"github.com/latchkey-k8s/latchkey/providers"
)

func wantAllReleased(t *testing.T, s *server) {
	t.Helper()
	for _, b := range []budgets{s.limits.small, s.limits.large} {
		if !b.bodies.TryAcquire(bodyBudget) || !b.work.TryAcquire(workBudget) || !b.decisions.TryAcquire(maxDecisions) {
			t.Error("some budget was not given back")
		}
	}
}

func (s *server) sendFrom(ctx context.Context, w http.ResponseWriter, body []byte) {
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/mutate", bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	s.routes().ServeHTTP(w, request)
}

// reviewWithLongReply is a small body whose reply is a large one.
func reviewWithLongReply() []byte {
	var containers []string
	for i := range 64 {
		containers = append(containers, fmt.Sprintf(`{"name":"c%d","command":["app"]}`, i))
	}
	var mounts []string
	for i := range 6 {
		mounts = append(mounts, fmt.Sprintf("/%s%d=f%d", strings.Repeat("d/", 200), i, i))
	}
	return fmt.Appendf(nil, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","kind":{"kind":"Pod"},`+
		`"operation":"CREATE","namespace":"shop","object":{"metadata":{"name":"web","annotations":{"latchkey/secrets":"ssm",`+
		`"latchkey/containers":"*","latchkey/mount":%q}},"spec":{"containers":[%s]}}}}`, strings.Join(mounts, "\n"), strings.Join(containers, ","))
}

func TestFewDecisionsRunAtOnceAndNoneForAClientThatLeft(t *testing.T) {
	s, _, review := testServer(t)
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		registry, finish := s.registry, make(chan struct{})
		s.registry = func() *providers.Registry {
			select {
			case <-finish:
			default:
				started.Add(1)
				<-finish
			}
			return registry()
		}
		ctx, leave := context.WithCancel(t.Context())
		replies := make([]*httptest.ResponseRecorder, 50)
		for i := range replies {
			replies[i] = httptest.NewRecorder()
			go s.sendFrom(ctx, replies[i], review)
		}
		synctest.Wait()
		leave()
		synctest.Wait()
		close(finish)
		synctest.Wait()

		decided := 0
		for _, reply := range replies {
			if reply.Code == http.StatusOK {
				decided++
			}
		}
		if started.Load() != maxDecisions || decided != maxDecisions {
			t.Errorf("%d decisions ran at once and %d in all, want %d", started.Load(), decided, maxDecisions)
		}
		late := httptest.NewRecorder()
		if s.sendFrom(ctx, late, review); late.Code == http.StatusOK {
			t.Error("an idle webhook decides for a client that has left")
		}
		wantAllReleased(t, s)
	})
}

func TestWaitingForTheAPIServerHoldsUpNoOtherDecision(t *testing.T) {
	s, _, review := testServer(t)
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		read := func(_ context.Context, key objectKey) ([]byte, error) {
			if key.name == "slow" {
				<-finish
			}
			return []byte("{}"), nil
		}
		s.cluster = &clusterView{namespaces: cache.NewStore(cache.MetaNamespaceKeyFunc), reads: newJoinedReads(t.Context(), read)}
		slowNamespace := bytes.ReplaceAll(reviewWithLongReply(), []byte("shop"), []byte("slow"))
		slowSpec := bytes.Replace(reviewWithLongReply(), []byte(`secrets":"ssm`), []byte(`app-spec":"slow`), 1)
		for range maxDecisions {
			go s.send("/mutate", slowNamespace)
			go s.send("/mutate", slowSpec)
		}
		synctest.Wait()
		if !s.limits.small.decisions.TryAcquire(maxDecisions) {
			t.Fatal("a request keeps its turn while it waits")
		}
		s.limits.small.decisions.Release(maxDecisions)
		if got := s.send("/mutate", review).Code; got != http.StatusOK {
			t.Errorf("another pod gets %d", got)
		}
		close(finish)
		synctest.Wait()
		wantAllReleased(t, s)
	})
}

// slowReader is a client that reads no reply until it is told to.
type slowReader struct {
	*httptest.ResponseRecorder
	read <-chan struct{}
}

func (r slowReader) Write(reply []byte) (int, error) {
	<-r.read
	return r.ResponseRecorder.Write(reply)
}

func TestUnreadRepliesAreBoundedAndHoldUpNoSmallOne(t *testing.T) {
	s, _, review := testServer(t)
	long := reviewWithLongReply()
	reply := s.send("/mutate", long).Body
	if len(long) > minBody || reply.Len() <= smallBody {
		t.Fatalf("a review of %d bytes has a reply of %d: %.300s", len(long), reply.Len(), reply)
	}
	synctest.Test(t, func(t *testing.T) {
		const room = 2 * maxDecisions
		taken := int64(bodyBudget - room*reply.Len())
		s.limits.large.bodies.TryAcquire(taken)
		read := make(chan struct{})
		for range room {
			go s.sendFrom(t.Context(), slowReader{httptest.NewRecorder(), read}, long)
			synctest.Wait()
		}
		if got := s.send("/mutate", long).Code; got != http.StatusTooManyRequests {
			t.Errorf("one long reply too many gets %d", got)
		}
		if got := s.send("/mutate", review).Code; got != http.StatusOK {
			t.Errorf("an ordinary pod gets %d", got)
		}
		close(read)
		synctest.Wait()
		s.limits.large.bodies.Release(taken)
		wantAllReleased(t, s)
	})
}

func TestAPodMayListOnlySoMuch(t *testing.T) {
	s, _, _ := testServer(t)
	for _, test := range []struct {
		spec, item string
		most       int
	}{
		{`{"containers":[%s]}`, `{}`, maxContainers},
		{`{"containers":[%s]}`, `null`, maxContainers},
		{`{"initContainers" : [%s]}`, ` {"resources":{}} `, maxContainers},
		{`{"containers":[%s]}`, `{"image":"` + strings.Repeat("x", 200) + `"}`, maxContainers},
		{`{"volumes":[%s]}`, `{}`, maxListed},
		{`{"containers":[{"args":[%s]}]}`, `""`, maxListed - 1},
	} {
		for count, want := range map[int]int{test.most: http.StatusOK, test.most + 1: http.StatusRequestEntityTooLarge} {
			spec := fmt.Sprintf(test.spec, strings.Repeat(test.item+",", count-1)+test.item)
			body := `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":` +
				`{"uid":"u","kind":{"kind":"Pod"},"operation":"CREATE","object":{"spec":` + spec + `}}}`
			if got := s.send("/mutate", []byte(body)).Code; got != want {
				t.Errorf("%s with %d of %.20s: status %d, want %d", test.spec, count, test.item, got, want)
			}
		}
	}
}
