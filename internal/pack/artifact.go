package pack

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Downloads returns an OCI artifact from which `oras pull` writes these files.
func (b Build) Downloads(title string, files Files) (v1.Image, error) {
	return b.artifact(title, []byte("{}"), "application/vnd.latchkey.downloads.v1+json", "application/octet-stream", files)
}

// artifact has a layer for each file. mutate cannot make one, since it writes only an image's kind of configuration.
func (b Build) artifact(title string, config []byte, configType, layerType types.MediaType, files Files) (v1.Image, error) {
	described, err := partial.Descriptor(static.NewLayer(config, configType))
	if err != nil {
		return nil, err
	}
	a := artifact{
		manifest: v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: *described, Annotations: b.labels(title)},
		config:   config,
		blobs:    map[v1.Hash]v1.Layer{},
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		layer := static.NewLayer(files[name].Data, layerType)
		if described, err = partial.Descriptor(layer); err != nil {
			return nil, err
		}
		described.Annotations = map[string]string{annotationTitle: name}
		a.manifest.Layers, a.blobs[described.Digest] = append(a.manifest.Layers, *described), layer
	}
	return partial.CompressedToImage(a)
}

type artifact struct {
	manifest v1.Manifest
	config   []byte
	blobs    map[v1.Hash]v1.Layer
}

func (a artifact) MediaType() (types.MediaType, error) { return a.manifest.MediaType, nil }

func (a artifact) RawManifest() ([]byte, error) { return json.Marshal(a.manifest) }

func (a artifact) RawConfigFile() ([]byte, error) { return a.config, nil }

func (a artifact) LayerByDigest(digest v1.Hash) (partial.CompressedLayer, error) {
	if layer, found := a.blobs[digest]; found {
		return layer, nil
	}
	return nil, fmt.Errorf("the artifact has no blob %s", digest)
}
