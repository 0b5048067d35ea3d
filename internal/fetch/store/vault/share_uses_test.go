package vault

import (
	"errors"
	"testing"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

func TestARoleWithLimitedUsesCannotShare(t *testing.T) {
	w := newSharingWorkload(t, time.Hour, time.Hour)
	w.role(data{"token_num_uses": 20})
	for _, refresh := range []string{"5m", ""} {
		p := w.pod(vars{"SECRETS": "NAMEdb/creds/orders", "SHARE": "NAMEshare", "LATCHKEY_REFRESH": refresh})
		p.wantFailure(`the role "NAME" has token_num_uses`, "fix: set it to 0")
	}
	w.wantUsers(0, 0)
	w.wantTokens(0)
}

// Running sidecars make such a holder if the role gains the limit, and so did version 0.2.
func TestNewPodsDoNotUseUpAHolderFromBeforeTheRoleWasMended(t *testing.T) {
	w := newSharingWorkload(t, time.Hour, time.Hour)
	replica := func() *pod {
		return w.pod(vars{"SECRETS": "NAMEdb/creds/orders", "SHARE": "NAMEshare", "LATCHKEY_REFRESH": "1s"}).init()
	}
	first := replica()
	revoked := first.login()
	w.role(data{"token_num_uses": 12})
	w.revoke("auth/NAME/login")
	kit.Eventually(t, "a new holder", func() error {
		if _, err := first.tryRound(true); first.files()["username"] == revoked {
			return errors.Join(errors.New("the user is the old one"), err)
		}
		return nil
	})
	user := first.login()

	w.role(data{"token_num_uses": 0})
	for range 12 {
		w.check(differ(user, replica().login()))
	}
}
