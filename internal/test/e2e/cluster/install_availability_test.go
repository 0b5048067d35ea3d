//go:build e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/e2e/harness"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

const installRegistration = "mutatingwebhookconfiguration/zz-latchkey"

// An installStream creates pods without pause, half opted in by themselves and half by their
// namespace. A scheduling gate keeps them off the node.
type installStream struct {
	ns   *harness.Namespace
	stop func()

	mu       sync.Mutex
	admitted int
	refusals []error
}

func installStartStream(t *testing.T) *installStream {
	const spec = "template: {parameters: {FILE_A: a, TEMPLATE_A: a}}"
	s := &installStream{ns: harness.NewNamespace(t, harness.Options{Annotations: map[string]string{"latchkey/secrets": spec}})}
	ctx, cancel := context.WithCancel(t.Context())
	var creators sync.WaitGroup
	for _, annotations := range []map[string]string{{"latchkey/secrets": spec}, nil} {
		creators.Go(func() {
			for tick := time.Tick(150 * time.Millisecond); ctx.Err() == nil; <-tick {
				_, err := harness.Client.CoreV1().Pods(s.ns.Name).Create(context.Background(), &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{GenerateName: "app-", Annotations: annotations},
					Spec: corev1.PodSpec{
						SchedulingGates: []corev1.PodSchedulingGate{{Name: "example.test/never"}},
						Containers:      []corev1.Container{{Name: "app", Image: harness.Busybox}},
					},
				}, metav1.CreateOptions{})
				s.mu.Lock()
				if err != nil {
					s.refusals = append(s.refusals, err)
				} else {
					s.admitted++
				}
				s.mu.Unlock()
			}
		})
	}
	s.stop = func() { cancel(); creators.Wait() }
	t.Cleanup(s.stop)
	return s
}

func (s *installStream) counts() (admitted, refused int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admitted, len(s.refusals)
}

// flows waits for ten admissions with no refusal between them.
func (s *installStream) flows(t *testing.T) {
	t.Helper()
	from, refused := s.counts()
	kit.Eventually(t, "pods to be admitted", func() error {
		admitted, now := s.counts()
		if now != refused {
			from, refused = admitted, now
		}
		if admitted < from+10 {
			return fmt.Errorf("%d in a row, after %d refusals", admitted-from, refused)
		}
		return nil
	})
}

// finish checks what was stored, and returns the refusals.
func (s *installStream) finish(t *testing.T) []error {
	t.Helper()
	s.stop()
	pods := s.ns.Pods("")
	for _, pod := range pods {
		if !slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == "latchkey-template" }) {
			t.Errorf("%s was stored without its secrets", pod.Name)
		}
	}
	if len(pods) != s.admitted {
		t.Errorf("%d pods were admitted and %d stored", s.admitted, len(pods))
	}
	t.Logf("%d pods admitted, %d refused", s.admitted, len(s.refusals))
	return s.refusals
}

// installWaitForCAs waits until the number of CAs in caBundle is one of those wanted.
func installWaitForCAs(t *testing.T, want ...int) {
	t.Helper()
	kit.Eventually(t, "caBundle to change", func() error {
		found, err := harness.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "zz-latchkey", metav1.GetOptions{})
		kit.Check(t, err)
		for _, entry := range found.Webhooks {
			if got := strings.Count(string(entry.ClientConfig.CABundle), "BEGIN CERTIFICATE"); !slices.Contains(want, got) {
				return fmt.Errorf("%s trusts %d CAs, want %d", entry.Name, got, want)
			}
		}
		return nil
	})
}

func TestChangesFailNoAdmission(t *testing.T) {
	harness.RestoreAfter(t)
	stream := installStartStream(t)
	stream.flows(t)

	t.Log("a rolling upgrade")
	old := harness.Replicas(t)
	harness.Upgrade(t, "--set", "log.format=text")
	for _, pod := range harness.Replicas(t) {
		if slices.ContainsFunc(old, func(o corev1.Pod) bool { return o.UID == pod.UID }) {
			t.Fatalf("%s was not replaced", pod.Name)
		}
	}

	t.Log("a rollback")
	harness.Run(t, "helm", "rollback", harness.System, "--namespace", harness.System)
	harness.WaitServing(t)

	t.Log("a new CA and, meanwhile, a new registry")
	before := installServed(t, harness.Replicas(t)[0])
	installFollow(t, "operations.md", "Renew now")
	installWaitForCAs(t, 2)
	harness.SetClusterRegistry(t, "secret-init-containers: {template: {parameters: {FILE_B: b, TEMPLATE_B: b}}}")
	kit.Eventually(t, "every replica to serve a new certificate", func() error {
		for _, pod := range harness.Replicas(t) {
			if installServed(t, pod).Equal(before) {
				return fmt.Errorf("%s does not", pod.Name)
			}
		}
		return nil
	})
	installWaitForCAs(t, 2)
	stream.flows(t)
	installFollow(t, "operations.md", "Distrust the old CA at once")
	installWaitForCAs(t, 1)
	stream.flows(t)

	if refusals := stream.finish(t); len(refusals) > 0 {
		t.Errorf("admissions failed:\n%v", errors.Join(refusals...))
	}
	if !slices.ContainsFunc(stream.ns.Pods(""), func(pod corev1.Pod) bool { return strings.Contains(pod.Spec.String(), "TEMPLATE_B") }) {
		t.Error("no pod came from the new registry")
	}
}

// installKill sends SIGKILL to replicas, and waits until the kubelet has started them again.
func installKill(t *testing.T, replicas ...corev1.Pod) {
	t.Helper()
	for _, pod := range replicas {
		harness.Run(t, "ctr", "tasks", "kill", "--signal", "SIGKILL", strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://"))
	}
	kit.Eventually(t, "the replicas to return", func() error {
		for _, old := range replicas {
			pod, err := harness.Client.CoreV1().Pods(harness.System).Get(t.Context(), old.Name, metav1.GetOptions{})
			kit.Check(t, err)
			if status := pod.Status.ContainerStatuses[0]; !status.Ready || status.RestartCount == old.Status.ContainerStatuses[0].RestartCount {
				return fmt.Errorf("%s has not", pod.Name)
			}
		}
		return nil
	})
}

func TestFaultsStoreNoBarePod(t *testing.T) {
	harness.RestoreAfter(t)
	stream := installStartStream(t)
	stream.flows(t)

	t.Log("every replica killed")
	installKill(t, harness.Replicas(t)...)
	stream.flows(t)
	if _, refused := stream.counts(); refused == 0 {
		t.Error("no pod was refused, so the stream missed the outage")
	}

	t.Log("one replica killed")
	installKill(t, harness.Replicas(t)[0])
	stream.flows(t)

	t.Log("caBundle wiped, and the Secret deleted")
	stream.ns.Kubectl("patch", installRegistration, "--type", "json", "--patch", installWipeBundle)
	installWaitForCAs(t, 1, 2)
	stream.flows(t)
	harness.Run(t, "kubectl", "delete", "--wait=false", "secret", "--namespace", harness.System, "latchkey-ca")
	harness.Run(t, "kubectl", "wait", "--for", "create", "--timeout", kit.Patience.String(), "secret/latchkey-ca", "--namespace", harness.System)
	installWaitForCAs(t, 2, 3)
	stream.flows(t)
	stream.finish(t)

	t.Log("the API server now has the series of failed calls, which the alerts read")
	var served servedSeries
	served.add(t, harness.Run(t, "kubectl", "get", "--raw", "/metrics"), nil)
	kit.Check(t, served.check(t, monitoringQueries(t), func(metric string) bool { return strings.HasPrefix(metric, ofAPIServer) }))
}

const installWipeBundle = `[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}, {"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}]`
