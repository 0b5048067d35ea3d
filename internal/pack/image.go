package pack

import (
	"bytes"
	"encoding/pem"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// Contents are all that an image holds, apart from CA roots.
type Contents struct {
	Name     string // of the image, and of the program that is its entrypoint
	Programs []string
	Env      []string
}

var (
	// Webhook is the image of the webhook and the keeper.
	Webhook = Contents{Name: "latchkey", Programs: []string{"latchkey"}}
	// Fetch is the image that runs inside apps' pods.
	Fetch = Contents{
		Name: "latchkey-fetch", Programs: []string{"latchkey-fetch", "latchkey-exec"},
		// The fetcher mostly waits. Go would reserve memory for each of the node's cores before main runs: 3 MiB for 64.
		Env: []string{"GOMAXPROCS=1"},
	}
	// Images lists both.
	Images = []Contents{Webhook, Fetch}
)

// PublicRoots returns the PEM of Mozilla's roots, at the version that go.mod pins. It leaves out those
// that are trusted only for certificates up to some date, since PEM cannot say that.
func PublicRoots() (roots []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// Image packs the programs that c names, out of those that were compiled for a platform.
func (b Build) Image(c Contents, platform v1.Platform, compiled Files, roots []byte) (v1.Image, error) {
	files := Files{"etc/ssl/certs/ca-certificates.crt": {Data: roots}}
	for _, program := range c.Programs {
		files[program] = compiled[program]
	}
	archive, err := b.Archive(files)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: b.Time.UTC()}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + c.Name}, Env: c.Env, User: "65532:65532", Labels: b.labels(c.Name)},
	})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
}

// Index packs an image for each Linux platform, and lists them in one manifest.
func (b Build) Index(c Contents, builds []Compiled, roots []byte) (v1.ImageIndex, error) {
	index := mutate.Annotations(empty.Index, b.labels(c.Name)).(v1.ImageIndex)
	for _, build := range builds {
		if build.Platform.OS != "linux" {
			continue
		}
		image, err := b.Image(c, build.Platform, build.Programs, roots)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &build.Platform}})
	}
	return index, nil
}

// Compiled are the commands for one platform.
type Compiled struct {
	Platform v1.Platform
	Programs Files
}
