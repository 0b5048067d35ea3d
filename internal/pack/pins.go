package pack

import (
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// Pins are the images that a released chart installs.
type Pins struct {
	Version, Registry string
	Webhook, Fetch    v1.Hash
}

// Apply returns the chart's values.yaml with these pins. It replaces the ends of lines, so that `helm show values`
// keeps its comments and its layout.
func (p Pins) Apply(values []byte) ([]byte, error) {
	root, err := yamlx.Parse("values.yaml", values, len(values))
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(values), "\n")
	for key, value := range map[string]string{
		"image.registry": p.Registry, "image.digest": p.Webhook.String(), "fetchImage.digest": p.Fetch.String(), "pinnedVersion": p.Version,
	} {
		node := root
		for name := range strings.SplitSeq(key, ".") {
			if node = yamlx.Child(node, name); node == nil {
				return nil, fmt.Errorf("the chart's values.yaml has no %s", key)
			}
		}
		lines[node.Line-1] = fmt.Sprintf("%s%q", lines[node.Line-1][:node.Column-1], value)
	}
	return []byte(strings.Join(lines, "\n")), nil
}
