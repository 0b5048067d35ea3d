package layout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

func fromEnvFile(key string) *corev1.EnvVarSource {
	return &corev1.EnvVarSource{FileKeyRef: &corev1.FileKeySelector{VolumeName: pod.EnvVolume, Path: contract.EnvFileName, Key: key}}
}

// sourceOf returns the source of a variable that holds a file, and adds that file to the env file.
func (b *builder) sourceOf(file string) *corev1.EnvVarSource {
	if b.Delivery.EnvFile == nil {
		b.Delivery.EnvFile = &contract.EnvFile{Format: b.q.EnvFormat}
	}
	envFile := b.Delivery.EnvFile
	n := slices.Index(envFile.Files, file)
	if n < 0 {
		n, envFile.Files = len(envFile.Files), append(envFile.Files, file)
	}
	return fromEnvFile(contract.ValueKey(n))
}

// setByEnvFile has the kubelet read a container's variables from a file in memory.
func (b *builder) setByEnvFile(app *App) {
	recorded := contract.Variables{Container: app.Want.Name}
	for _, v := range app.Want.Variables {
		app.setByKubelet(v, b.sourceOf(v.File))
		recorded.Entries = append(recorded.Entries, contract.Variable{Name: v.Name, File: v.File})
	}
	b.Delivery.EnvFile.Variables = append(b.Delivery.EnvFile.Variables, recorded)
}
