package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// A signer is the flags that tell cosign how to sign. Keyless signing is cosign's default, and needs none.
type signer []string

// newSigner also opens the key, so that a wrong password shows before the build.
func newSigner(ctx context.Context) (signer, error) {
	key, keyless := os.Getenv("COSIGN_KEY"), os.Getenv("KEYLESS") == "1"
	_, hasPassword := os.LookupEnv("COSIGN_PASSWORD")
	switch {
	case keyless && key != "":
		return nil, errors.New("COSIGN_KEY and KEYLESS=1 are both set; remove one")
	case keyless:
		return nil, nil
	case key == "":
		return nil, errors.New("COSIGN_KEY is not set; add COSIGN_KEY=FILE, from `cosign generate-key-pair`, " +
			"or KEYLESS=1 to sign through Sigstore's public log")
	case !hasPassword && !strings.Contains(key, "://"):
		return nil, errors.New("COSIGN_PASSWORD is not set; export the key's password in it, even if that is empty")
	}
	if _, err := run(ctx, "cosign", "public-key", "--key", key); err != nil {
		return nil, fmt.Errorf("cannot open the key; check COSIGN_KEY and COSIGN_PASSWORD: %w", err)
	}
	// A private release must not appear in the public log. cosign suggests --signing-config for that, but then calls Sigstore's TUF server.
	return signer{"--key", key, "--use-signing-config=false", "--tlog-upload=false"}, nil
}

// sign also signs each image of an index.
func (s signer) sign(ctx context.Context, ref name.Digest) error {
	return s.run(ctx, "sign", "--recursive", ref.String())
}

func (s signer) attest(ctx context.Context, ref name.Digest, sbom string) error {
	return s.run(ctx, "attest", "--type", "spdxjson", "--predicate", sbom, ref.String())
}

func (s signer) signFile(ctx context.Context, file string) error {
	return s.run(ctx, "sign-blob", "--bundle", file+".sigstore.json", file)
}

func (s signer) run(ctx context.Context, args ...string) error {
	// The format is cosign 3's default. In the older one, a mirror would not get the signatures.
	_, err := run(ctx, "cosign", slices.Concat(args, s, []string{"--yes", "--new-bundle-format"})...)
	return err
}
