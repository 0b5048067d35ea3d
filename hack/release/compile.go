package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/latchkey-k8s/latchkey/internal/pack"
)

// A compiler builds commands of one tree for several platforms, and gathers them.
type compiler struct {
	source string
	bin    string // keeps the last platform's programs
	builds []pack.Compiled
}

func newCompiler(source, bin string, targets []v1.Platform) compiler {
	c := compiler{source: source, bin: bin}
	for _, platform := range targets {
		c.builds = append(c.builds, pack.Compiled{Platform: platform, Programs: pack.Files{}})
	}
	return c
}

// compile adds commands to each build. env is for hack/build.
func (c compiler) compile(ctx context.Context, commands []string, env ...string) error {
	bin, err := filepath.Abs(c.bin)
	if err != nil {
		return err
	}
	for _, build := range c.builds {
		fmt.Println("compiling", strings.Join(commands, ", "), "for", build.Platform)
		cmd := exec.CommandContext(ctx, "hack/build", bin)
		for _, command := range commands {
			cmd.Args = append(cmd.Args, "./cmd/"+command)
		}
		cmd.Dir, cmd.Stderr = c.source, os.Stderr
		cmd.Env = append(append(cmd.Environ(), env...), "GOOS="+build.Platform.OS, "GOARCH="+build.Platform.Architecture)
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("compiling for %s: %w", build.Platform, err)
		}
		for _, command := range commands {
			data, err := os.ReadFile(filepath.Join(bin, command))
			if err != nil {
				return err
			}
			build.Programs[command] = pack.File{Data: data, Program: true}
		}
	}
	return nil
}
