package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/latchkey-k8s/latchkey/internal/pack"
)

const allPlatforms = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64"

var (
	// An archive holds these files beside the commands, apart from the tests among them.
	shipped = regexp.MustCompile(`^((README|CHANGELOG|SECURITY)\.md$|LICENSE$|(docs|examples|manifests|schemas)/)`)
	tests   = regexp.MustCompile(`\.go$|/testdata/`)
)

// A release is the part that two builds have in common. Signatures and SBOMs hold a time, and come later.
type release struct {
	pack.Build
	dir       string     // holds the files for download
	artifacts []artifact // in the order in which they are to be tagged
}

// An artifact is what one tag of the registry names.
type artifact struct {
	tag      name.Tag
	digest   name.Digest
	manifest remote.Taggable
	parts    []part
}

// A part of an artifact has an SBOM of its own.
type part struct {
	name string
	scan []string // syft's arguments
}

// dist builds a release into out, and neither signs nor pushes it.
func dist(ctx context.Context, work, out string) error {
	r, err := assemble(ctx, work)
	if err != nil {
		return err
	}
	return r.deliver(out)
}

func assemble(ctx context.Context, work string) (*release, error) {
	version := os.Getenv("VERSION")
	targets, platformsErr := platforms(allPlatforms)
	roots, rootsErr := caRoots()
	build, commitErr := checkedCommit(ctx, version)
	_, nameErr := tagOf(pack.Webhook.Name, version)
	r := &release{Build: build, dir: filepath.Join(work, "files")}
	if err := errors.Join(platformsErr, rootsErr, commitErr, nameErr, os.Mkdir(r.dir, 0o755)); err != nil {
		return nil, err
	}
	source, err := export(ctx, r.Commit, work)
	if err != nil {
		return nil, err
	}
	c := newCompiler(source, filepath.Join(work, "bin"), targets)
	pins, err := r.addImages(ctx, c, roots)
	if err != nil {
		return nil, err
	}
	if err := pinChart(source, pins); err != nil {
		return nil, err
	}
	if err := r.addArchives(source, c.builds); err != nil {
		return nil, err
	}
	// Last, so that nobody can install a version before all of it is there.
	if err := r.addChart(source); err != nil {
		return nil, err
	}
	return r, r.write("DIGESTS", []byte(r.digests()))
}

// addImages compiles every command. The fetcher's image comes first, since `latchkey inject --values` must name it as the chart does.
func (r *release) addImages(ctx context.Context, c compiler, roots []byte) (pins pack.Pins, err error) {
	pins = pack.Pins{Version: r.Version, Registry: registry()}
	if err := c.compile(ctx, pack.Fetch.Programs); err != nil {
		return pins, err
	}
	if pins.Fetch, err = r.addImage(pack.Fetch, c.builds, roots); err != nil {
		return pins, err
	}
	others := append([]string{"latchkey-at-rest"}, pack.Webhook.Programs...)
	if err := c.compile(ctx, others, "PINNED_REGISTRY="+pins.Registry, "PINNED_FETCH="+pins.Fetch.String()); err != nil {
		return pins, err
	}
	pins.Webhook, err = r.addImage(pack.Webhook, c.builds, roots)
	return pins, err
}

// pinChart changes the exported chart, so that the archives' copy is pinned too.
func pinChart(source string, pins pack.Pins) error {
	file := filepath.Join(source, chartDir, "values.yaml")
	values, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if values, err = pins.Apply(values); err != nil {
		return err
	}
	return os.WriteFile(file, values, 0o644)
}

func (r *release) addImage(contents pack.Contents, builds []pack.Compiled, roots []byte) (digest v1.Hash, err error) {
	index, err := r.Index(contents, builds, roots)
	if err != nil {
		return digest, err
	}
	list, err := index.IndexManifest()
	if err != nil {
		return digest, err
	}
	var parts []part
	for _, image := range list.Manifests {
		ref := fmt.Sprintf("registry:%s/%s@%s", registry(), contents.Name, image.Digest)
		parts = append(parts, part{r.nameFor(contents.Name+"-image", *image.Platform), []string{ref, "--platform", image.Platform.String()}})
	}
	return r.add(contents.Name, index, parts)
}

func (r *release) addArchives(source string, builds []pack.Compiled) error {
	files, err := readTree(source, func(path string) bool { return shipped.MatchString(path) && !tests.MatchString(path) })
	if err != nil {
		return err
	}
	var sums []byte
	var parts []part
	downloads := pack.Files{}
	for _, build := range builds {
		maps.Copy(files, build.Programs)
		folder := r.nameFor("latchkey", build.Platform)
		archive, err := r.Archive(files.Under(folder))
		if err != nil {
			return err
		}
		file := folder + ".tar.gz"
		downloads[file], parts = pack.File{Data: archive}, append(parts, r.filePart(file))
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), file)
	}
	downloads["SHA256SUMS"] = pack.File{Data: sums}
	for name, file := range downloads {
		if err := r.write(name, file.Data); err != nil {
			return err
		}
	}
	manifest, err := r.Downloads("latchkey-cli", downloads)
	if err == nil {
		_, err = r.add("latchkey-cli", manifest, parts)
	}
	return err
}

func (r *release) addChart(source string) error {
	files, err := readTree(filepath.Join(source, chartDir), func(string) bool { return true })
	if err != nil {
		return err
	}
	archive, manifest, err := r.Chart(files)
	if err != nil {
		return err
	}
	if _, err := r.add("charts/latchkey", manifest, []part{r.filePart(r.ChartName())}); err != nil {
		return err
	}
	return r.write(r.ChartName(), archive)
}

func (r *release) add(repository string, manifest remote.Taggable, parts []part) (digest v1.Hash, err error) {
	tag, err := tagOf(repository, r.Version)
	if err != nil {
		return digest, err
	}
	if digest, err = partial.Digest(manifest); err != nil {
		return digest, err
	}
	r.artifacts = append(r.artifacts, artifact{tag, tag.Digest(digest.String()), manifest, parts})
	return digest, nil
}

func (r *release) nameFor(what string, platform v1.Platform) string {
	return strings.Join([]string{what, r.Version, platform.OS, platform.Architecture}, "_")
}

func (r *release) filePart(file string) part {
	return part{file, []string{"file:" + filepath.Join(r.dir, file)}}
}

func (r *release) write(file string, data []byte) error {
	return os.WriteFile(filepath.Join(r.dir, file), data, 0o644)
}

// digests has a line NAME:VERSION@DIGEST for each artifact.
func (r *release) digests() (lines string) {
	for _, a := range r.artifacts {
		lines += a.tag.String() + "@" + a.digest.DigestStr() + "\n"
	}
	return lines
}

// deliver replaces out with the release's files.
func (r *release) deliver(out string) error {
	if err := os.RemoveAll(out); err != nil {
		return err
	}
	if err := os.CopyFS(out, os.DirFS(r.dir)); err != nil {
		return err
	}
	fmt.Printf("%sThe files are in %s/.\n", r.digests(), out)
	return nil
}
