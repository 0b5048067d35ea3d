package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// publish builds, pushes and signs a release. Nothing gets a tag until everything is signed, so a failure leaves
// no unsigned version to install, and the same command can be run again.
func publish(ctx context.Context, work, out string) error {
	if os.Getenv("REGISTRY") == "" {
		return errors.New("REGISTRY is not set; add REGISTRY=HOST/PATH")
	}
	cosign, err := newSigner(ctx)
	if err != nil {
		return err
	}
	r, err := assemble(ctx, work)
	if err != nil {
		return err
	}
	for _, a := range r.artifacts {
		if err := a.checkTagIsFree(ctx); err != nil {
			return err
		}
	}
	for _, a := range r.artifacts {
		fmt.Println("pushing and signing", a.digest)
		if err := r.pushSigned(ctx, cosign, a); err != nil {
			return err
		}
	}
	files, err := os.ReadDir(r.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := cosign.signFile(ctx, filepath.Join(r.dir, file.Name())); err != nil {
			return err
		}
	}
	for _, a := range r.artifacts {
		if err := remote.Tag(a.tag, a.manifest, registryOptions(ctx)...); err != nil {
			return err
		}
	}
	return r.deliver(out)
}

func registryOptions(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}

// checkTagIsFree passes a tag that already names this very artifact.
func (a artifact) checkTagIsFree(ctx context.Context) error {
	found, err := remote.Head(a.tag, registryOptions(ctx)...)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot look for %s; check REGISTRY, and log in with `cosign login %s`: %w", a.tag, a.tag.RegistryStr(), err)
	}
	if found.Digest.String() != a.digest.DigestStr() {
		return fmt.Errorf("%s is already %s, and this build is %s; a release is never replaced, so raise the version in %s/Chart.yaml",
			a.tag, found.Digest, a.digest.DigestStr(), chartDir)
	}
	return nil
}

// pushSigned pushes an artifact by its digest, with a signature and the SBOM of each part.
func (r *release) pushSigned(ctx context.Context, cosign signer, a artifact) error {
	if err := remote.Push(a.digest, a.manifest, registryOptions(ctx)...); err != nil {
		return err
	}
	if err := cosign.sign(ctx, a.digest); err != nil {
		return err
	}
	for _, part := range a.parts {
		sbom := filepath.Join(r.dir, part.name+".spdx.json")
		args := []string{
			"scan", "--config", "hack/release/syft.yaml",
			"--source-name", part.name, "--source-version", r.Version, "--output", "spdx-json=" + sbom,
		}
		if _, err := run(ctx, "syft", append(args, part.scan...)...); err != nil {
			return err
		}
		if err := cosign.attest(ctx, a.digest, sbom); err != nil {
			return err
		}
	}
	return nil
}
