//go:build e2e

package cluster

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"k8s.io/client-go/util/cert"

	"github.com/latchkey-k8s/latchkey/internal/test/e2e/harness"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

func installUntar(t *testing.T, archive io.Reader) map[string][]byte {
	files := map[string][]byte{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		kit.Check(t, err)
		if header.Typeflag == tar.TypeReg {
			files[header.Name], err = io.ReadAll(reader)
			kit.Check(t, err)
		}
	}
}

// With nothing else in the image, that it runs at all shows that the binary is static.
func TestImagesHoldABinaryAndRoots(t *testing.T) {
	t.Parallel()
	const roots = "etc/ssl/certs/ca-certificates.crt"
	for name, programs := range map[string][]string{"latchkey": {"latchkey"}, "latchkey-fetch": {"latchkey-exec", "latchkey-fetch"}} {
		image := kit.Must(tarball.ImageFromPath(filepath.Join(harness.Root, "bin/images", name+".tar"), nil))
		if user := kit.Must(image.ConfigFile()).Config.User; user != "65532:65532" {
			t.Errorf("%s runs as %q", name, user)
		}
		files := installUntar(t, mutate.Extract(image))
		if got := slices.Sorted(maps.Keys(files)); !slices.Equal(got, append([]string{roots}, programs...)) {
			t.Errorf("%s holds %v", name, got)
		}
		// Each pod that uses the launcher holds a copy in memory.
		if size := len(files["latchkey-exec"]); size > 3e6 {
			t.Errorf("the launcher has %d bytes, want at most 3 MB", size)
		}
		if certificates, err := cert.ParseCertsPEM(files[roots]); len(certificates) < 50 {
			t.Errorf("%s has %d roots: %v", name, len(certificates), err)
		}
	}
}
