//go:build e2e

package cluster

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/e2e/harness"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/testrelease"
)

// The suite `release` has the other platforms, since each takes minutes to compile.
func TestASignedReleaseIsVerifiedMirroredAndServesAPod(t *testing.T) {
	harness.RestoreAfter(t)
	origin, stopOrigin := testrelease.StartRegistry(t, "")
	mirror, _ := testrelease.StartRegistry(t, "")
	clone := testrelease.NewClone(t)
	clone.Run(testrelease.Make + "release COSIGN_KEY=cosign.key REGISTRY=" + origin + "/platform PLATFORMS=linux/" + runtime.GOARCH)

	// These registries have no TLS, and the cluster has no DNS, by which sidecars would find the keeper.
	const helm = `helm() { [[ $1 == install ]] && set -- "$@" --set ` + harness.KeeperIP + `; command helm "$@" --plain-http; }` + "\n"
	here := strings.NewReplacer("registry.example.com", origin, "mirror.example.com", mirror, "linux_amd64", "linux_"+runtime.GOARCH)
	const check = "Check the signatures"
	page := func(headings ...string) string {
		script := helm
		for _, heading := range append([]string{"Verify a release", "With a key"}, headings...) {
			script += here.Replace(installDocumented(t, "install.md", heading))
		}
		return script
	}

	t.Log("the page's commands verify every artifact, and no changed image")
	kit.Mentions(t, clone.Run(page(check, "Read the SBOMs", "Get the commands")), "github.com/aws/aws-sdk-go-v2/service/ssm", ".tar.gz: OK")
	undo := testrelease.ChangeImage(t, origin+"/platform/latchkey-fetch:"+clone.Version)
	clone.Fails(page(check), "no signatures found")
	undo()

	ns, put := vaultNamespace(t, "", nil)
	start := func(pod string) {
		put("db", withPassword("for-"+pod))
		ns.Apply(idlePod(pod, `latchkey/secrets: "vault: {parameters: {SECRETS: secret/$(K8S_NAMESPACE)/db}}"`))
		wantSecrets(t, ns, pod, "password=for-"+pod+" username=app")
	}
	expectServedFrom := func(registry, name, outdated string) {
		harness.WaitServing(t)
		start(name)
		webhook := strings.Replace(clone.Pinned("latchkey"), origin, registry, 1)
		fetch := strings.Replace(clone.Pinned("latchkey-fetch"), origin, registry, 1)
		for image, pods := range map[string][]corev1.Pod{fetch: ns.Pods(name), webhook: (&harness.Namespace{Name: harness.System}).With(t).Pods("")} {
			expectOnlyImage(t, pods, image)
		}
		kit.Mentions(t, harness.Run(t, "ctr", "images", "list", "--quiet"), webhook, fetch)
		kit.Mentions(t, harness.Run(t, harness.Latchkey(), "explain", "pod/"+name, "--namespace", ns.Name), fetch)
		report := installDoctor(t)
		report.expect(t, "ok replicas: ", "ok keeper: ", "ok dry-run: ", "ok registry: ")
		if !report.has("warn outdated: "+ns.Name+"/"+outdated) || report.has("warn outdated: "+ns.Name+"/"+name) {
			t.Errorf("doctor must list %s as outdated, and not %s:\n%s", outdated, name, report)
		}
	}

	t.Log("an installation that names its images by tag is upgraded to the release")
	start("tagged")
	clone.Run(page(check, "Upgrade to the release"))
	expectServedFrom(origin, "pinned", "tagged")

	t.Log("the release installs from a mirror, once its own registry is gone")
	clone.Run(page(check, "Copy it out"))
	stopOrigin()
	ns.DeletePods("tagged")
	installFollow(t, "operations.md", "Uninstall")
	clone.Run(page("Copy it in", check, "Read the SBOMs", "Get the commands", "Install the release"))
	expectServedFrom(mirror, "mirrored", "pinned")
}

// expectOnlyImage wants one image for every container but an app's.
func expectOnlyImage(t *testing.T, pods []corev1.Pod, want string) {
	t.Helper()
	images := map[string]bool{}
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if c.Name != "app" {
				images[c.Image] = true
			}
		}
	}
	if len(images) != 1 || !images[want] {
		t.Errorf("the images are %v, want %s", images, want)
	}
}
