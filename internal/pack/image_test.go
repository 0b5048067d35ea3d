package pack

import (
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

func TestTheDockerfileMakesTheSameImages(t *testing.T) {
	stages := strings.Split(strings.TrimSpace(string(kit.Must(os.ReadFile(kit.Path("Dockerfile"))))), "\n\n")
	for _, c := range Images {
		image := kit.Must(Build{Version: "$VERSION"}.Image(c, v1.Platform{OS: "linux", Architecture: "amd64"}, nil, nil))
		config := kit.Must(image.ConfigFile()).Config
		want := "FROM $BASE AS " + c.Name + "\nARG VERSION=devel\nLABEL"
		for _, label := range slices.Sorted(maps.Keys(config.Labels)) {
			want += " " + label + "=" + config.Labels[label]
		}
		want += "\nCOPY --from=compiled /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/"
		want += "\nCOPY --from=compiled /out/" + strings.Join(c.Programs, " /out/") + " /\n"
		for _, variable := range config.Env {
			want += "ENV " + variable + "\n"
		}
		want += fmt.Sprintf("USER %s\nENTRYPOINT %q", config.User, config.Entrypoint)
		if !slices.Contains(stages, want) {
			t.Errorf("the Dockerfile lacks this stage:\n%s", want)
		}
	}
}

func TestPublicRootsCoverTheClouds(t *testing.T) {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(PublicRoots())
	//nolint:staticcheck // Subjects is deprecated only for the system's pool
	kit.Mentions(t, fmt.Sprintf("%s", pool.Subjects()), "Amazon Root CA 1", "GTS Root R1", "DigiCert Global Root G2", "ISRG Root X1")
}
