package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/latchkey-k8s/latchkey/internal/pack"
)

// platforms reads PLATFORMS, and sorts it so that its order changes no digest.
func platforms(byDefault string) (all []v1.Platform, err error) {
	words := strings.Fields(strings.ReplaceAll(cmp.Or(os.Getenv("PLATFORMS"), byDefault), ",", " "))
	slices.Sort(words)
	for _, word := range slices.Compact(words) {
		system, architecture, _ := strings.Cut(word, "/")
		if system == "" || architecture == "" || strings.Contains(architecture, "/") {
			return nil, fmt.Errorf("PLATFORMS holds %q; write each as OS/ARCH, such as linux/arm64", word)
		}
		all = append(all, v1.Platform{OS: system, Architecture: architecture})
	}
	if !slices.ContainsFunc(all, func(p v1.Platform) bool { return p.OS == "linux" }) {
		return nil, fmt.Errorf("PLATFORMS is %q, but the images need Linux; add linux/amd64 or linux/arm64", os.Getenv("PLATFORMS"))
	}
	return all, nil
}

// registry reads REGISTRY. Its default is the chart's.
func registry() string { return strings.TrimSuffix(cmp.Or(os.Getenv("REGISTRY"), "localhost"), "/") }

// tagOf returns REGISTRY/REPOSITORY:VERSION. Without a host, a push would go to Docker Hub.
func tagOf(repository, version string) (name.Tag, error) {
	tag, err := name.NewTag(registry()+"/"+repository+":"+version, name.StrictValidation)
	if err != nil || strings.Contains(registry(), "://") {
		return tag, fmt.Errorf("REGISTRY=%s and VERSION=%s make no image's name; write REGISTRY as HOST/PATH, in lower case and with no scheme",
			registry(), version)
	}
	return tag, nil
}

func caRoots() ([]byte, error) {
	file := os.Getenv("CA_BUNDLE")
	if file == "" {
		return pack.PublicRoots(), nil
	}
	roots, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("CA_BUNDLE: %w", err)
	}
	if text := string(roots); !strings.Contains(text, "-----BEGIN CERTIFICATE-----") || strings.Contains(text, "PRIVATE KEY") {
		return nil, fmt.Errorf("CA_BUNDLE: %s must hold certificates as PEM, and no private key", file)
	}
	return roots, nil
}

// readTree reads the files under dir whose paths, relative to dir, are wanted.
func readTree(dir string, wanted func(path string) bool) (pack.Files, error) {
	tree, files := os.DirFS(dir), pack.Files{}
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !wanted(path) {
			return err
		}
		data, err := fs.ReadFile(tree, path)
		files[path] = pack.File{Data: data}
		return err
	})
	return files, err
}
