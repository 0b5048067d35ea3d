// Package pack makes Latchkey's images, chart and archives. Its output depends only on its arguments and on
// the version of Go, so that two builds of one commit have the same digests.
package pack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
	"time"
)

// Build says what is being packed.
type Build struct {
	Version string
	Commit  string    // empty for a working tree
	Time    time.Time // stands for every date, of files and of images
}

// File is a regular file that anyone may read.
type File struct {
	Data    []byte
	Program bool
}

// Files are keyed by their relative path, with slashes.
type Files map[string]File

// Under returns the same files, moved into a directory.
func (files Files) Under(dir string) Files {
	moved := Files{}
	for name, file := range files {
		moved[path.Join(dir, name)] = file
	}
	return moved
}

// Archive returns a .tar.gz of files and their directories, in the order of their names and owned by root.
func (b Build) Archive(files Files) ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, file := range files {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(file.Data)), ModTime: b.Time}
		if file.Program {
			headers[name].Mode = 0o755
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755, ModTime: b.Time}
		}
	}
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := archive.WriteHeader(headers[name]); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name].Data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressed.Close())
	return out.Bytes(), err
}

// labels are an image's labels, or a manifest's annotations.
func (b Build) labels(title string) map[string]string {
	labels := map[string]string{annotationTitle: title, "org.opencontainers.image.version": b.Version}
	if b.Commit != "" {
		labels["org.opencontainers.image.revision"] = b.Commit
	}
	return labels
}

const annotationTitle = "org.opencontainers.image.title"
