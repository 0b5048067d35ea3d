// Command release builds Latchkey's images, chart and archives from the current directory, and publishes them.
// Run it by `make images`, `make dist` or `make release`; docs/releasing.md describes their variables.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	if err := start(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func start(args []string) error {
	verbs := map[string]func(ctx context.Context, work, out string) error{"images": images, "dist": dist, "publish": publish}
	if len(args) != 2 || verbs[args[0]] == nil || os.Getenv("VERSION") == "" {
		return errors.New("usage: VERSION=X.Y.Z release images|dist|publish DIR")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	work, err := os.MkdirTemp("", "latchkey-release")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	return verbs[args[0]](ctx, work, args[1])
}

// run returns what a program prints. Its messages are shown only if it fails.
func run(ctx context.Context, program string, args ...string) (string, error) {
	var messages bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &messages
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, bytes.TrimSpace(messages.Bytes()))
	}
	return strings.TrimRight(string(out), "\n"), nil
}
