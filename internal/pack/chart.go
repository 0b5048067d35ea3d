package pack

import (
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"sigs.k8s.io/yaml"
)

// ChartName is the name of the chart's archive, as `helm package` would choose it.
func (b Build) ChartName() string { return "latchkey-" + b.Version + ".tgz" }

// Chart returns a chart as an archive, and as the OCI artifact that holds that archive.
// `helm package` and `helm push` would put the time of the build into both.
func (b Build) Chart(files Files) ([]byte, v1.Image, error) {
	archive, err := b.Archive(files.Under("latchkey"))
	if err != nil {
		return nil, nil, err
	}
	config, err := yaml.YAMLToJSON(files["Chart.yaml"].Data)
	if err != nil {
		return nil, nil, err
	}
	chart, err := b.artifact("latchkey", config, "application/vnd.cncf.helm.config.v1+json",
		"application/vnd.cncf.helm.chart.content.v1.tar+gzip", Files{b.ChartName(): {Data: archive}})
	return archive, chart, err
}
