//go:build e2e

package release

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"github.com/latchkey-k8s/latchkey/internal/pack"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/testrelease"
)

const (
	release = testrelease.Make + "release COSIGN_KEY=cosign.key "
	trust   = " --key cosign.pub --private-infrastructure "
	// Each further platform compiles every dependency again, so macOS is left to a job of its own in ci.yml.
	platforms = "PLATFORMS=linux/amd64,linux/arm64"
	native    = "PLATFORMS=linux/" + runtime.GOARCH
)

func withRegistry(t *testing.T, config string) (clone *testrelease.Clone, registry string) {
	host, _ := testrelease.StartRegistry(t, config)
	clone, registry = testrelease.NewClone(t), host+"/platform"
	clone.Env = append(clone.Env, "REGISTRY="+registry)
	return clone, registry
}

func TestARelease(t *testing.T) {
	clone, registry := withRegistry(t, "")
	clone.Run(release + platforms)
	if len(clone.Digests()) != 4 {
		t.Fatalf("DIGESTS lists %v", clone.Digests())
	}

	t.Log("each artifact has its tag, a signature and an SBOM for each part")
	inGo := map[string][]string{"latchkey": {"k8s.io/client-go", "stdlib"}, "latchkey-fetch": {"github.com/aws/aws-sdk-go-v2/service/ssm", "stdlib"}}
	for repository, parts := range map[string][]string{
		"latchkey":        {"latchkey-image_V_linux_amd64", "latchkey-image_V_linux_arm64"},
		"latchkey-fetch":  {"latchkey-fetch-image_V_linux_amd64", "latchkey-fetch-image_V_linux_arm64"},
		"latchkey-cli":    {"latchkey_V_linux_amd64.tar.gz", "latchkey_V_linux_arm64.tar.gz"},
		"charts/latchkey": {"latchkey-V.tgz"},
	} {
		tag := kit.Must(name.NewTag(registry + "/" + repository + ":" + clone.Version))
		if ref := tag.String() + "@" + kit.Must(remote.Head(tag)).Digest.String(); !slices.Contains(clone.Digests(), ref) {
			t.Errorf("DIGESTS lacks %s", ref)
		}
		expectSigned(t, clone, tag.String())
		want := inGo[repository]
		switch repository {
		case "latchkey-cli":
			want = slices.Concat(inGo["latchkey"], inGo["latchkey-fetch"], []string{"go.etcd.io/etcd/client/v3"})
		case "charts/latchkey":
			want = []string{"latchkey/values.yaml"}
		}
		if diff := cmp.Diff(parts, sbomsOf(t, clone, tag.String(), want)); diff != "" {
			t.Errorf("the SBOMs of %s:\n%s", repository, diff)
		}
	}
	expectImages(t, clone, registry+"/latchkey:"+clone.Version, "latchkey")
	expectImages(t, clone, registry+"/latchkey-fetch:"+clone.Version, "latchkey-exec", "latchkey-fetch")

	t.Log("each file is signed")
	const verifyBlob = `cosign verify-blob` + trust
	for _, file := range kit.Must(filepath.Glob(filepath.Join(clone.Dir, "dist/*"))) {
		if !strings.HasSuffix(file, ".sigstore.json") {
			clone.Run(verifyBlob+`--bundle "$0.sigstore.json" "$0"`, file)
		}
	}
	clone.Fails(verifyBlob+`--bundle dist/SHA256SUMS.sigstore.json dist/DIGESTS`, "failed to verify signature")
	clone.Fails(`cosign generate-key-pair --output-key-prefix .git/other
cosign verify --key .git/other.pub --private-infrastructure $REGISTRY/latchkey:$VERSION`, "no matching")
	expectArchives(t, clone)

	t.Log("a second build has the same digests")
	other := testrelease.NewClone(t)
	other.Env = append(other.Env, "REGISTRY="+registry, "TZ=Asia/Kolkata", "LC_ALL=C", "GOAMD64=v3", "GOARM64=v8.2", "GOFLAGS=-tags=netgo", "TMPDIR="+t.TempDir())
	other.Run(`umask 077; git ls-files -z | xargs -0 rm; git checkout --quiet HEAD -- .; git config core.autocrlf true; git config tar.umask 077
git ls-files -z | xargs -0 touch --date 2001-01-01; echo ignored >docs/cpu.pprof
unshare --map-user 1234 --map-group 1234 ` + testrelease.Make + "dist PLATFORMS=linux/arm64,linux/amd64")
	const sums = "cd dist; cat DIGESTS; sha256sum *.tar.gz *.tgz SHA256SUMS"
	if diff := cmp.Diff(clone.Run(sums), other.Run(sums)); diff != "" {
		t.Error(diff)
	}
}

// expectSigned wants more than `cosign verify` does, which an attestation alone would satisfy.
func expectSigned(t *testing.T, clone *testrelease.Clone, ref string) {
	t.Helper()
	kit.Mentions(t, clone.Run("cosign verify"+trust+ref), `"type":"https://sigstore.dev/cosign/sign/v1"`)
}

// sbomsOf returns the names of an artifact's verified SBOMs, with V for the version. Each must list the wanted packages or files.
func sbomsOf(t *testing.T, clone *testrelease.Clone, ref string, want []string) (names []string) {
	t.Helper()
	for line := range strings.Lines(clone.Run("cosign verify-attestation --type spdxjson" + trust + ref + " 2>/dev/null")) {
		var envelope struct{ Payload []byte }
		var statement struct {
			Predicate struct {
				Name            string
				Packages, Files []struct{ Name, FileName string }
			}
		}
		kit.Check(t, json.Unmarshal([]byte(line), &envelope))
		kit.Check(t, json.Unmarshal(envelope.Payload, &statement))
		sbom, listed := statement.Predicate, ""
		for _, item := range slices.Concat(sbom.Packages, sbom.Files) {
			listed += item.Name + item.FileName + "\n"
		}
		kit.Mentions(t, listed, want...)
		names = append(names, strings.Replace(sbom.Name, clone.Version, "V", 1))
	}
	slices.Sort(names)
	return names
}

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func expectStatic(t *testing.T, what string, program []byte, architecture string) {
	t.Helper()
	binary := kit.Must(elf.NewFile(bytes.NewReader(program)))
	if binary.Machine != machines[architecture] || slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s is not static, or is for %v and not %s", what, binary.Machine, architecture)
	}
}

// expectImages wants a signed image for each architecture, whose programs are for that architecture.
func expectImages(t *testing.T, clone *testrelease.Clone, ref string, programs ...string) {
	t.Helper()
	tag := kit.Must(name.NewTag(ref))
	var got, want []string
	for _, architecture := range []string{"amd64", "arm64"} {
		for _, program := range programs {
			want = append(want, "linux/"+architecture+" "+program)
		}
	}
	for _, listed := range kit.Must(kit.Must(remote.Index(tag)).IndexManifest()).Manifests {
		digest := tag.Digest(listed.Digest.String())
		expectSigned(t, clone, digest.String())
		files := tar.NewReader(mutate.Extract(kit.Must(remote.Image(digest))))
		for file, err := files.Next(); err != io.EOF; file, err = files.Next() {
			kit.Check(t, err)
			if file.FileInfo().Mode() == 0o755 {
				got = append(got, listed.Platform.String()+" "+file.Name)
				expectStatic(t, file.Name, kit.Must(io.ReadAll(files)), listed.Platform.Architecture)
			}
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s:\n%s", ref, diff)
	}
}

const onlyVault = "registry: {secret-init-containers: {vault: {secret-prefix: secret/, parameters: {VAULT_ADDR: 'https://vault.example.com'}}}}"

func expectArchives(t *testing.T, clone *testrelease.Clone) {
	t.Helper()
	out := t.TempDir()
	checked := clone.Run(`cd dist; sha256sum --check SHA256SUMS; for archive in *.tar.gz; do tar -C "$0" -xzf $archive; done`, out)
	if strings.Count(checked, ": OK\n") != 2 {
		t.Errorf("SHA256SUMS covers:\n%s", checked)
	}
	folder := filepath.Join(out, "latchkey_"+clone.Version+"_")
	here := folder + "linux_" + runtime.GOARCH
	expectWorking(t, here)
	webhook, fetch := clone.Pinned("latchkey"), clone.Pinned("latchkey-fetch")
	kit.Mentions(t, run(t, here, nil, "helm", "template", "latchkey", "manifests/chart", "--namespace", "latchkey"), webhook, fetch)
	// With no cluster to ask, the command must know the defaults of its release's chart.
	kit.Check(t, os.WriteFile(filepath.Join(here, "values.yaml"), []byte(onlyVault), 0o600))
	kit.Mentions(t, run(t, here, nil, "./latchkey", "inject", "-f", "examples/pod.yaml", "--values", "values.yaml"), "image: "+fetch)
	for _, command := range commands {
		if got := run(t, out, nil, filepath.Join(here, command), "--version"); !strings.HasSuffix(got, " "+clone.Version+"\n") {
			t.Errorf("%s --version prints %q", command, got)
		}
		for architecture := range machines {
			expectStatic(t, command, []byte(read(t, folder+"linux_"+architecture, command)), architecture)
		}
	}
}

func TestAFailedReleaseCanBeRunAgainButAFinishedOneIsNeverReplaced(t *testing.T) {
	login := &authn.Basic{Username: "releaser", Password: "throw-away"}
	users, hash := filepath.Join(t.TempDir(), "htpasswd"), kit.Must(bcrypt.GenerateFromPassword([]byte(login.Password), bcrypt.MinCost))
	kit.Check(t, os.WriteFile(users, fmt.Appendf(nil, "%s:%s\n", login.Username, hash), 0o600))
	clone, registry := withRegistry(t, fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}", users))
	tags := func() (found []string) {
		for _, repository := range []string{"latchkey-fetch", "latchkey", "latchkey-cli", "charts/latchkey"} {
			tag := kit.Must(name.NewTag(registry + "/" + repository + ":" + clone.Version))
			if got, err := remote.Head(tag, remote.WithAuth(login)); err == nil {
				found = append(found, tag.String()+"@"+got.Digest.String())
			}
		}
		return found
	}
	clone.Run(`cosign login "${REGISTRY%/*}" --username "$0" --password-stdin <<<"$1"`, login.Username, login.Password)

	// This cosign fails at the last step before the tags.
	faulty := t.TempDir()
	script := "#!/bin/sh\n[ $1 != sign-blob ] || { echo no answer >&2; exit 1; }\nexec " + kit.Must(exec.LookPath("cosign")) + ` "$@"`
	kit.Check(t, os.WriteFile(filepath.Join(faulty, "cosign"), []byte(script), 0o700))
	clone.Fails("PATH="+faulty+":$PATH "+release+native, "cosign sign-blob", "no answer")
	if _, err := os.Stat(filepath.Join(clone.Dir, "dist")); err == nil || len(tags()) > 0 {
		t.Fatalf("the failure left dist/, or the tags %v", tags())
	}

	clone.Run(release + native)
	first := clone.Digests()
	if diff := cmp.Diff(first, tags()); diff != "" {
		t.Fatal(diff)
	}

	clone.Run(`git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit --quiet --allow-empty --message later`)
	clone.Fails(release+native, "a release is never replaced")
	if !slices.Equal(first, tags()) || !slices.Equal(first, clone.Digests()) {
		t.Errorf("the refused release left the tags %v, and DIGESTS with %v", tags(), clone.Digests())
	}
}

func TestAMistakeIsRefusedWithItsFix(t *testing.T) {
	clone := testrelease.NewClone(t)
	const complete = release + "REGISTRY=localhost:1/platform "
	for script, want := range map[string]string{
		release:                                                             "add REGISTRY=HOST/PATH",
		release + "REGISTRY=https://localhost:1":                            "with no scheme",
		release + "REGISTRY=platform":                                       "write REGISTRY as HOST/PATH",
		release + "REGISTRY=localhost:1/Platform":                           "in lower case",
		complete + "COSIGN_KEY=":                                            "add COSIGN_KEY=FILE",
		complete + "COSIGN_KEY=absent.key":                                  "check COSIGN_KEY",
		complete + "COSIGN_PASSWORD=wrong":                                  "check COSIGN_KEY and COSIGN_PASSWORD",
		"unset COSIGN_PASSWORD; " + complete:                                "export the key's password",
		complete + "KEYLESS=1":                                              "remove one",
		complete + "PLATFORMS=arm64":                                        "write each as OS/ARCH",
		complete + "PLATFORMS=darwin/arm64":                                 "add linux/amd64",
		complete + "CA_BUNDLE=cosign.key":                                   "no private key",
		complete + "VERSION=9.9.9":                                          "make all three the same",
		"trap 'rm notes' EXIT; touch notes; " + complete:                    "?? notes",
		"trap 'git checkout README.md' EXIT; echo >>README.md; " + complete: "M README.md",
		"trap 'git tag -d v$VERSION' EXIT; git update-ref refs/tags/v$VERSION HEAD~; " + complete: "is at another commit",
	} {
		clone.Fails(script, want)
	}
}

func TestMakeImagesPushesTheWorkingTree(t *testing.T) {
	clone, registry := withRegistry(t, "")
	first, _ := pem.Decode(pack.PublicRoots())
	own := string(pem.EncodeToMemory(first))
	clone.Run(`printf %s "$0" >own.pem; `+testrelease.Make+"images PUSH=1 VERSION=mine CA_BUNDLE=own.pem", own)
	for _, contents := range pack.Images {
		tag := kit.Must(name.NewTag(registry + "/" + contents.Name + ":mine"))
		image := kit.Must(remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH})))
		dir := t.TempDir()
		unpack := exec.Command("tar", "-x", "-C", dir)
		unpack.Stdin = mutate.Extract(image)
		kit.Check(t, unpack.Run())
		kit.Mentions(t, run(t, dir, nil, "."+kit.Must(image.ConfigFile()).Config.Entrypoint[0], "--version"), " mine\n")
		if got := read(t, dir, "etc/ssl/certs/ca-certificates.crt"); got != own {
			t.Errorf("%s has %d bytes of roots, and CA_BUNDLE %d", tag, len(got), len(own))
		}
	}
}
