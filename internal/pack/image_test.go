package pack

import (
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

func TestTheDockerfileOfTheInstallPageMakesTheSameImages(t *testing.T) {
	page := string(kit.Must(os.ReadFile(kit.Path("docs/install.md"))))
	for _, c := range Images {
		image := kit.Must(Build{}.Image(c, v1.Platform{OS: "linux", Architecture: "amd64"}, nil, nil))
		config := kit.Must(image.ConfigFile()).Config
		stage := fmt.Sprintf("FROM $BASE AS %s\nCOPY %s /\n", c.Name, strings.Join(c.Programs, " "))
		for _, variable := range config.Env {
			stage += "ENV " + variable + "\n"
		}
		kit.Mentions(t, page, stage+fmt.Sprintf("USER %s\nENTRYPOINT %q\n", config.User, config.Entrypoint))
	}
}

func TestPublicRootsCoverTheClouds(t *testing.T) {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(PublicRoots())
	//nolint:staticcheck // Subjects is deprecated only for the system's pool
	kit.Mentions(t, fmt.Sprintf("%s", pool.Subjects()), "Amazon Root CA 1", "GTS Root R1", "DigiCert Global Root G2", "ISRG Root X1")
}
