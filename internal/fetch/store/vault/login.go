package vault

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store/lease"
)

// podToken is read for each login, because the kubelet replaces it.
func (c *client) podToken() (string, error) {
	data, err := os.ReadFile(c.jwtFile)
	token := strings.TrimSpace(string(data))
	if err != nil || token == "" {
		return "", &store.Error{
			Path: c.jwtFile, Cause: "holds no readable token to log in with",
			Fix: "keep `token` in the registry's entry; outside a cluster, check LATCHKEY_TOKEN_FILE",
		}
	}
	return token, nil
}

// claims are what a token says of itself. Vault is the one to verify that.
type claims struct {
	Subject  string   `json:"sub"`
	Audience []string `json:"aud"`
}

func claimsOf(jwt string) (c claims) {
	_, rest, _ := strings.Cut(jwt, ".")
	payload, _, _ := strings.Cut(rest, ".")
	text, _ := base64.RawURLEncoding.DecodeString(payload)
	_ = json.Unmarshal(text, &c)
	return c
}

func (c claims) account() (namespace, name string, ok bool) {
	both, isAccount := strings.CutPrefix(c.Subject, "system:serviceaccount:")
	namespace, name, _ = strings.Cut(both, ":")
	return namespace, name, isAccount && namespace != "" && name != ""
}

// authenticate serves the Kubernetes and the JWT method, which take the same request.
func (c *client) authenticate(ctx context.Context, wrap time.Duration) (reply, error) {
	jwt, err := c.podToken()
	if err != nil {
		return reply{}, err
	}
	req := request{
		path: c.authPath + "/login", wrap: int(wrap.Seconds()), private: []string{jwt},
		body: struct {
			Role string `json:"role"`
			JWT  string `json:"jwt"`
		}{c.role, jwt},
	}
	answer, err := c.call(ctx, req)
	if err == nil {
		c.passOnWarnings(req, answer)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.loggedIn, c.uses = time.Now(), answer.Auth.NumUses
		return answer, nil
	}
	who, token := "the token's subject", claimsOf(jwt)
	if namespace, name, ok := token.account(); ok {
		who = fmt.Sprintf("service account %q in namespace %q", name, namespace)
	}
	fix := fmt.Sprintf("the role %q (VAULT_ROLE) must exist at %s, be bound to %s, and accept the token's audience", c.role, c.authPath, who)
	if len(token.Audience) > 0 {
		fix += fmt.Sprintf(" %q", token.Audience[0])
	}
	if answer.says("permission denied") || answer.status == http.StatusNotFound {
		fix += "; check also VAULT_AUTH_PATH, and that Vault can review this cluster's tokens"
	}
	return answer, withFix(answer, err, fix)
}

// login returns a new token, with the role's lifetime unless TOKEN_TTL is set.
func (c *client) login(ctx context.Context) (lease.Token, error) {
	answer, err := c.authenticate(ctx, 0)
	if err != nil {
		return lease.Token{}, err
	}
	auth := answer.Auth
	if auth.ClientToken == "" {
		return lease.Token{}, unexpected(c.authPath+"/login", "token")
	}
	token := lease.Token{Value: auth.ClientToken, Batch: auth.TokenType == "batch"}
	token.Term = lease.NewTerm(answer.sentAt, auth.LeaseDuration, auth.Renewable)
	if auth.NumUses > 0 {
		token.Term.Final, token.Limited = true, true // renewing the token and testing its rights would use it up
		return token, nil
	}
	if c.cfg.Refresh == 0 {
		return token, nil
	}
	if err := c.tryRights(ctx, &token, slices.Contains(auth.Policies, "default")); err != nil {
		c.abandon(ctx, token)
		return lease.Token{}, err
	}
	if life := time.Duration(token.Term.TTL) * time.Second; c.tokenTTL > 0 && life > c.tokenTTL {
		c.warnOnce(fmt.Sprintf("the token of role %q cannot be shortened to TOKEN_TTL, so it may outlive the pod by %s; "+
			"give the role a short token_ttl, or renewable service tokens with the default policy and no period", c.role, life))
	}
	return token, nil
}

// tryRights finds out whether a new token may renew itself and look itself up, and cuts its life to TOKEN_TTL.
// A token this new is alive, so a refusal now is a missing right. Later it would look like a revocation.
func (c *client) tryRights(ctx context.Context, token *lease.Token, entitled bool) (err error) {
	if !token.Term.Final {
		asked := *token
		if c.tokenTTL > 0 {
			asked.Term.TTL = min(int(c.tokenTTL.Seconds()), token.Term.TTL)
		}
		switch answer, err := c.renewSelf(ctx, asked, entitled); {
		case answer.refused(http.StatusForbidden):
			token.Term.Final = true
		case err != nil:
			return err
		default:
			token.Term = asked.Term.Renewed(answer.sentAt, answer.Auth.LeaseDuration)
		}
	}
	token.NoLookup, err = c.isDead(ctx, *token, entitled)
	return err
}

// sparing calls request with token, unless that has a limited number of uses. Vault revokes a used-up
// token and its leases, so this then logs in for the request alone. Only an init container spends its own token.
func (c *client) sparing(ctx context.Context, token lease.Token, request func(token string) error) error {
	if !token.Limited || !c.cfg.Sidecar && c.shareMount == "" {
		return request(token.Value)
	}
	other, err := c.login(ctx)
	if err != nil {
		return err
	}
	defer c.abandon(ctx, other)
	return request(other.Value)
}

// wrappedLogin returns a wrapper around a token that this process never sees.
func (c *client) wrappedLogin(ctx context.Context) (string, error) {
	answer, err := c.authenticate(ctx, c.wrapTTL)
	if err == nil && answer.WrapInfo.Token == "" {
		c.abandon(ctx, lease.Token{Value: answer.Auth.ClientToken})
		err = &store.Error{
			Path: c.authPath + "/login", Cause: "the reply was not wrapped",
			Fix: "let the header X-Vault-Wrap-TTL through to Vault",
		}
	}
	return answer.WrapInfo.Token, err
}

type renewal struct {
	LeaseID   string `json:"lease_id,omitempty"`
	Increment int    `json:"increment,omitempty"`
}

// renewSelf and isDead retry a 403 if entitled, which says that the token is new and has the right.
func (c *client) renewSelf(ctx context.Context, token lease.Token, entitled bool) (reply, error) {
	body := renewal{Increment: token.Term.TTL}
	return c.call(ctx, request{path: "auth/token/renew-self", token: token.Value, body: body, mayBeDenied: !entitled})
}

// isDead tells a token that is gone from one that lacks a right: Vault gives both a 403.
func (c *client) isDead(ctx context.Context, token lease.Token, entitled bool) (bool, error) {
	if token.NoLookup {
		return false, nil
	}
	answer, err := c.call(ctx, request{path: "auth/token/lookup-self", token: token.Value, mayBeDenied: !entitled})
	if store.IsTransient(err) {
		return false, err
	}
	return answer.refused(http.StatusForbidden), nil
}

// revoke ends token and its leases. Only a transient failure is returned:
// a token that Vault will not revoke is gone already, or is left to expire.
func (c *client) revoke(ctx context.Context, token lease.Token) error {
	if token.Batch || token.Value == "" {
		return nil
	}
	_, err := c.call(ctx, request{path: "auth/token/revoke-self", token: token.Value, body: struct{}{}, mayBeDenied: true})
	if store.IsTransient(err) {
		return err
	}
	return nil
}

// abandon revokes a token that nothing came to depend on, even if ctx has ended.
func (c *client) abandon(ctx context.Context, token lease.Token) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := c.revoke(ctx, token); err != nil {
		c.cfg.Log.Warn("cannot revoke a token; it is left to expire", "error", err)
	}
}
