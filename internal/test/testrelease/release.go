// Package testrelease runs `make release` in a clone of HEAD, with a throw-away key and a real registry on loopback.
package testrelease

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

// Make starts every command line of make. Tests have no network, and so cannot fetch the version of Go that go.mod names.
const Make = "make GOTOOLCHAIN=local "

// Clone is a checkout with cosign.key and cosign.pub in it.
type Clone struct {
	Dir, Version string
	Env          []string // is added to the environment of Try and Run
	t            *testing.T
}

// NewClone also makes the test fail if a command in the clone asks for any host but loopback.
func NewClone(t *testing.T) *Clone {
	t.Helper()
	if conn, err := net.Dial("udp", "192.0.2.1:9"); err == nil { // this sends nothing
		conn.Close()
		t.Fatal("cosign and syft must have no route out; use `make e2e-release` or `make e2e-cluster`")
	}
	// Go's programs bypass a proxy only for loopback.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a command asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	c := &Clone{Dir: t.TempDir(), t: t, Env: []string{
		"HTTPS_PROXY=" + proxy.URL, "HTTP_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy=",
		"COSIGN_PASSWORD=throw-away", "DOCKER_CONFIG=" + t.TempDir(), "TUF_ROOT=" + t.TempDir(),
		// None of what the user gave to the outer make.
		"MAKEFLAGS=", "REGISTRY=", "PLATFORMS=", "COSIGN_KEY=", "KEYLESS=", "CA_BUNDLE=",
	}}
	c.Run(`git clone --quiet "$0" . && cosign generate-key-pair`, kit.Path("."))
	c.Version = strings.TrimSpace(c.Run(`sed -n 's/^version: //p' manifests/chart/Chart.yaml`))
	c.Env = append(c.Env, "VERSION="+c.Version)
	return c
}

// Try runs a script in the clone, with args from $0 on, and returns the output of both streams.
func (c *Clone) Try(script string, args ...string) (string, error) {
	cmd := exec.CommandContext(c.t.Context(), "bash", append([]string{"-euo", "pipefail", "-c", script}, args...)...)
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), c.Env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Run is Try for a script that must succeed.
func (c *Clone) Run(script string, args ...string) string {
	c.t.Helper()
	out, err := c.Try(script, args...)
	if err != nil {
		c.t.Fatalf("%s %s: %v\n%s", script, args, err, out)
	}
	return out
}

// Fails is Try for a script that must fail, and say each of want.
func (c *Clone) Fails(script string, want ...string) {
	c.t.Helper()
	out, err := c.Try(script)
	if err == nil {
		c.t.Fatalf("%s succeeds:\n%s", script, out)
	}
	kit.Mentions(c.t, out, want...)
}

// Digests returns the references in dist/DIGESTS, each NAME:VERSION@DIGEST.
func (c *Clone) Digests() []string {
	return strings.Fields(string(kit.Must(os.ReadFile(filepath.Join(c.Dir, "dist/DIGESTS")))))
}

// Pinned returns NAME@DIGEST for one repository of dist/DIGESTS.
func (c *Clone) Pinned(repository string) string {
	c.t.Helper()
	for _, ref := range c.Digests() {
		if registry, digest, found := strings.Cut(ref, "/platform/"+repository+":"+c.Version+"@"); found {
			return registry + "/platform/" + repository + "@" + digest
		}
	}
	c.t.Fatalf("%v lacks %s", c.Digests(), repository)
	return ""
}

// StartRegistry returns localhost:PORT, the one name for which cosign, oras and containerd all do without TLS.
// config is more of the registry's YAML. Tests release to the path /platform.
func StartRegistry(t *testing.T, config string) (host string, stop func()) {
	registry, err := teststores.StartImageRegistry(teststores.ImageRegistryOptions{Host: "localhost", Config: config})
	kit.Check(t, err)
	stop = sync.OnceFunc(registry.Stop)
	t.Cleanup(stop)
	return registry.Host, stop
}

// ChangeImage points a tag at a copy of its image that runs as root. The signatures stay in the repository.
func ChangeImage(t *testing.T, tag string) (undo func()) {
	ref := kit.Must(name.NewTag(tag))
	original := kit.Must(remote.Index(ref))
	first := kit.Must(original.IndexManifest()).Manifests[0]
	image := kit.Must(original.Image(first.Digest))
	config := kit.Must(image.ConfigFile()).Config
	config.User = "0"
	changed := mutate.IndexAddendum{Add: kit.Must(mutate.Config(image, config)), Descriptor: v1.Descriptor{Platform: first.Platform}}
	kit.Check(t, remote.Push(ref, mutate.AppendManifests(empty.Index, changed)))
	return func() { kit.Check(t, remote.Tag(ref, original)) }
}
