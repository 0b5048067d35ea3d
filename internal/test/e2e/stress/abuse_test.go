//go:build e2e

package stress

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/testwebhook"
)

// patience is the registration's timeout.
const patience = 5 * time.Second

func review(namespace, annotations, moreContainers string) string {
	return fmt.Sprintf(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","kind":{"kind":"Pod"},"namespace":%q,"operation":"CREATE",`+
		`"object":{"metadata":{"name":"web","annotations":{%s}},"spec":{"containers":[%s{"name":"app"}]}}}}`, namespace, annotations, moreContainers)
}

const (
	inline = `"latchkey/secrets":"alpha"`
	stored = `"latchkey/app-spec":"spec"`
)

func (r *rig) httpClient(t *testing.T, http2 bool) *http.Client {
	client := &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: r.ClientTLS(), ForceAttemptHTTP2: http2, MaxIdleConnsPerHost: 64}}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// ask returns "patched", "denied: why" or the HTTP status.
func (r *rig) ask(client *http.Client, body string) (string, error) {
	response, err := client.Post(r.URL+"/mutate?timeout="+patience.String(), "application/json", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.Status, nil
	}
	var answer admissionv1.AdmissionReview
	switch err := json.NewDecoder(response.Body).Decode(&answer); {
	case err != nil:
		return "", err
	case !answer.Response.Allowed:
		return "denied: " + answer.Response.Result.Message, nil
	case answer.Response.Patch == nil:
		return "", errors.New("an opted-in pod was admitted as it is")
	}
	return "patched", nil
}

func (r *rig) want(client *http.Client, body, prefix string) error {
	got, err := r.ask(client, body)
	if err == nil && !strings.HasPrefix(got, prefix) {
		err = fmt.Errorf("got %q, want %q", got, prefix)
	}
	return err
}

// meanwhile keeps sending ordinary pods while trouble lasts. Each must be injected in time.
func (r *rig) meanwhile(t *testing.T, trouble func()) {
	client, done := r.httpClient(t, false), make(chan struct{})
	var group errgroup.Group
	group.Go(func() error {
		for pace := time.Tick(10 * time.Millisecond); ; {
			if err := r.want(client, review("plain", inline, ""), "patched"); err != nil {
				return fmt.Errorf("an ordinary pod: %w", err)
			}
			select {
			case <-done:
				return nil
			case <-pace:
			}
		}
	})
	trouble()
	close(done)
	kit.Check(t, group.Wait())
	r.wantPeakWithinLimit(t)
}

func (r *rig) wantPeakWithinLimit(t *testing.T) {
	peak, err := testwebhook.PeakMemory(r.pid)
	kit.Check(t, err)
	if t.Logf("peak memory so far: %.0f MiB", peak); peak > chartLimit(t) {
		t.Errorf("that is above the chart's limit of %.0f MiB", chartLimit(t))
	}
}

func TestAbuse(t *testing.T) {
	r := newRig(t)
	r.createNamespace(t, "plain", nil)
	t.Run("small pods that are much work", r.costlyPods)
	t.Run("each large body by itself", r.eachCostlyBody)
	t.Run("a flood of large bodies", func(t *testing.T) { r.meanwhile(t, func() { r.flood(t) }) })
	t.Run("slow clients", func(t *testing.T) { r.meanwhile(t, func() { r.slowClients(t) }) })
	t.Run("an API server that stalls", func(t *testing.T) { r.meanwhile(t, func() { r.stall(t) }) })
	t.Run("an API server that restarts", func(t *testing.T) { r.meanwhile(t, func() { r.restart(t) }) })
}

// costlyPods sends bodies of 4 KB that each ask for 4,096 variables. An ordinary pod would queue behind them, so none is timed here.
func (r *rig) costlyPods(t *testing.T) {
	var containers, entries []string
	for i := range 15 {
		containers = append(containers, fmt.Sprintf(`{"name":"c%d"},`, i))
	}
	for i := range 256 {
		entries = append(entries, fmt.Sprintf("V%d=f%[1]d", i))
	}
	body := review("plain", inline+`,"latchkey/containers":"*","latchkey/env":"`+strings.Join(entries, ",")+`"`, strings.Join(containers, ""))
	client := r.httpClient(t, false)
	client.Timeout = time.Minute
	var group errgroup.Group
	for range 200 {
		group.Go(func() error {
			answer, err := r.ask(client, body)
			if err == nil && answer != "patched" && !strings.HasPrefix(answer, "429") {
				err = fmt.Errorf("a pod got %q, want a patch or 429", answer)
			}
			return err
		})
	}
	kit.Check(t, group.Wait())
	r.wantPeakWithinLimit(t)
	kit.Check(t, r.want(client, body, "patched"))
}

// costlyBodies have up to 7 MiB, in the shapes that cost most to decode and to decide on.
func costlyBodies() []string {
	fill := func(item string) string { return strings.Repeat(item, (7<<20-1000)/len(item)) }
	var keys, named strings.Builder
	for i := 0; keys.Len() < 7<<20-1000; i++ {
		fmt.Fprintf(&keys, `"%x":"",`, i)
	}
	for i := range 99_000 {
		fmt.Fprintf(&named, `{"name":"n%x"},`, i)
	}
	all, list := inline+`,"latchkey/containers":"*"`, "["+named.String()+"{}]"
	inSpec := func(field string) string {
		return strings.Replace(review("plain", all, ""), `"spec":{`, `"spec":{"`+field+`":`+list+",", 1)
	}
	return []string{
		review("plain", inline+`,"padding":"`+fill("x")+`"`, ""),
		review("plain", keys.String()+inline, ""),
		review("plain", inline, fill("{},")),
		review("plain", all, fill(`{"name":"c","image":"`+strings.Repeat("x", 60)+`"},`)),
		review("plain", inline+`,"latchkey/containers":"`+fill("a ")+`"`, ""),
		review("plain", `"latchkey/secrets":"[`+strings.Repeat("a,", 120_000)+`]"`, ""),
		review("plain", all, strings.Repeat("{},", 40_000)),
		review("plain", all, strings.Repeat(`{"name":"c","image":"`+strings.Repeat("x", 7000)+`"},`, 999)),
		review("plain", all, `{"name":"c","args":[`+fill(`"",`)+`""]},`),
		review("plain", all, `{"name":"c","env":`+list+"},"),
		review("plain", all, `{"name":"c","envFrom":`+list+"},"),
		review("plain", all, `{"name":"c","volumeMounts":`+list+"},"),
		inSpec("initContainers"),
		inSpec("volumes"),
		inSpec("imagePullSecrets"),
	}
}

// eachCostlyBody sends them one at a time, since a flood may shed every body of a shape.
func (r *rig) eachCostlyBody(t *testing.T) {
	client := r.httpClient(t, false)
	client.Timeout = time.Minute
	for i, body := range costlyBodies() {
		answer, err := r.ask(client, body)
		kit.Check(t, err)
		t.Logf("body %d: %.60s", i, answer)
		r.wantPeakWithinLimit(t)
	}
}

func (r *rig) flood(t *testing.T) {
	bodies := costlyBodies()
	var mu sync.Mutex
	answers := map[string]int{}
	var group sync.WaitGroup
	end := time.Now().Add(10 * time.Second)
	for sender := range 32 {
		client := r.httpClient(t, sender%2 == 0)
		client.Timeout = time.Minute // these senders are what is slow
		group.Go(func() {
			for n := 0; n < 100 && time.Now().Before(end); n++ {
				answer, err := r.ask(client, bodies[(sender+n)%len(bodies)])
				if err != nil {
					answer = "closed" // shed while it was still sending
				}
				mu.Lock()
				answers[strings.Split(answer, ":")[0]]++
				mu.Unlock()
				if answer == "closed" || strings.HasPrefix(answer, "429") {
					time.Sleep(50 * time.Millisecond) // a pace, so that the senders leave the server some CPU
				}
			}
		})
	}
	group.Wait()
	if t.Log(answers); answers["429 Too Many Requests"] == 0 {
		t.Error("the flood was too weak to be shed")
	}
	kit.Check(t, r.want(r.httpClient(t, false), bodies[0], "patched"))
}

func (r *rig) slowClients(t *testing.T) {
	group, _ := errgroup.WithContext(t.Context())
	for n := range 600 {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(r.URL, "https://"), r.ClientTLS())
		kit.Check(t, err)
		group.Go(func() error {
			defer conn.Close()
			const head = "POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n{"
			_, _ = io.WriteString(conn, []string{"", head[:30], fmt.Sprintf(head, 100<<10), fmt.Sprintf(head, 7<<20)}[n%4])
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			context.AfterFunc(ctx, func() { conn.Close() })
			_, _ = io.Copy(io.Discard, conn) // until the server hangs up
			return ctx.Err()
		})
	}
	kit.Check(t, group.Wait())
}

func (r *rig) stall(t *testing.T) {
	client := r.httpClient(t, true)
	kit.Check(t, r.want(client, review("plain", stored, ""), "patched"))
	server := r.apiServer(t)
	kit.Check(t, server.Signal(syscall.SIGSTOP))
	var group errgroup.Group
	for n := range 300 {
		group.Go(func() error {
			return r.want(client, review([]string{"plain", fmt.Sprint("new-", n)}[n%2], stored, ""), "denied: latchkey: ")
		})
	}
	kit.Check(t, errors.Join(group.Wait(), server.Signal(syscall.SIGCONT)))
	kit.Eventually(t, "the webhook", func() error { return r.want(client, review("plain", stored, ""), "patched") })
}

func (r *rig) restart(t *testing.T) {
	client := r.httpClient(t, false)
	server := r.apiServer(t)
	kit.Check(t, server.Kill())
	kit.Eventually(t, "the webhook", func() error { return r.want(client, review("plain", stored, ""), "denied: latchkey: ") })
	again := exec.Command(server.args[0], server.args[1:]...)
	kit.Eventually(t, "the webhook", server.gone)
	kit.Check(t, again.Start())
	defer func() { _, _ = again.Process.Kill(), again.Wait() }()
	kit.Eventually(t, "the webhook", func() error { return r.want(client, review("plain", stored, ""), "patched") })

	// The informer finds its way back too.
	_, err := r.client.CoreV1().Namespaces().Patch(t.Context(), "plain", "application/merge-patch+json",
		[]byte(`{"metadata":{"annotations":{"latchkey/secrets":"beta"}}}`), metav1.PatchOptions{})
	kit.Check(t, err)
	kit.Eventually(t, "the webhook", func() error { return r.want(client, review("plain", "", ""), "patched") })
}

type process struct {
	*os.Process
	args []string
}

func (p process) gone() error {
	if p.Signal(syscall.Signal(0)) == nil {
		return errors.New("it is still there")
	}
	return nil
}

// apiServer finds the child of this process that serves from the rig's directory.
func (r *rig) apiServer(t *testing.T) process {
	entries, err := os.ReadDir("/proc")
	kit.Check(t, err)
	for _, entry := range entries {
		status, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "status"))
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			continue
		}
		line, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		if strings.Contains(string(line), "--cert-dir="+filepath.Dir(r.cluster.Kubeconfig)+"\x00") {
			pid, _ := strconv.Atoi(entry.Name())
			found, err := os.FindProcess(pid)
			kit.Check(t, err)
			return process{found, strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")}
		}
	}
	t.Fatal("the API server is not running")
	return process{}
}
