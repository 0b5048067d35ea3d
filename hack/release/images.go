package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/latchkey-k8s/latchkey/internal/pack"
)

// images builds the working tree's images, unsigned. With PUSH=1 it pushes them. Otherwise it saves them in out, beside their programs.
func images(ctx context.Context, work, out string) error {
	build := pack.Build{Version: os.Getenv("VERSION"), Time: time.Unix(0, 0)}
	targets, platformsErr := platforms("linux/" + runtime.GOARCH)
	roots, rootsErr := caRoots()
	_, nameErr := tagOf(pack.Webhook.Name, build.Version)
	if err := errors.Join(platformsErr, rootsErr, nameErr); err != nil {
		return err
	}
	push := os.Getenv("PUSH") == "1"
	switch {
	case slices.ContainsFunc(targets, func(p v1.Platform) bool { return p.OS != "linux" }):
		return errors.New("images are only for Linux; remove the other systems from PLATFORMS")
	case push:
		out = work
	case len(targets) > 1:
		return errors.New("a saved image holds one platform; name one in PLATFORMS, or add PUSH=1")
	}
	c := newCompiler(".", out, targets)
	if err := c.compile(ctx, slices.Concat(pack.Webhook.Programs, pack.Fetch.Programs)); err != nil {
		return err
	}
	for _, contents := range pack.Images {
		tag, err := tagOf(contents.Name, build.Version)
		if err != nil {
			return err
		}
		index, err := build.Index(contents, c.builds, roots)
		if err != nil {
			return err
		}
		if push {
			fmt.Println("pushing", tag)
			err = remote.Push(tag, index, registryOptions(ctx)...)
		} else {
			err = save(filepath.Join(out, contents.Name+".tar"), tag, index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// save writes the one image of an index as `docker save` would.
func save(file string, tag name.Tag, index v1.ImageIndex) error {
	fmt.Println("saving", tag, "as", file)
	list, err := index.IndexManifest()
	if err != nil {
		return err
	}
	image, err := index.Image(list.Manifests[0].Digest)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(file, tag, image)
}
