package kit

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Patience bounds every wait. It is long because tests share few cores.
const Patience = 3 * time.Minute

// Eventually waits until try returns nil, and otherwise ends the test with its last error.
func Eventually(t T, what string, try func() error) {
	t.Helper()
	Check(t, Until(context.Background(), what, try))
}

// Until is Eventually for code that has no test to end.
func Until(ctx context.Context, what string, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	// The pause grows, and is longer after a slow try. One that starts a program would otherwise keep a core busy.
	for pause := 10 * time.Millisecond; ; pause = min(pause+5*time.Millisecond, 200*time.Millisecond) {
		start := time.Now()
		err := try()
		if err == nil {
			return nil
		}
		if errors.As(err, &final{}) || ctx.Err() != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(max(pause, min(4*time.Since(start), time.Second)))
	}
}

// Final marks an error that more waiting cannot cure, so that the wait ends at once.
func Final(err error) error { return final{err} }

type final struct{ error }
