// Package lease decides when tokens, leases and certificates are renewed or
// replaced, and how replicas share them. It does no I/O and reads no clock.
package lease

import (
	"maps"
	"time"
)

// Term is the life of a token, a lease or a certificate. It is renewed when a
// third is gone, and replaced when only a third is left. The zero Term never ends.
type Term struct {
	TTL     int       `json:"ttl,omitempty"` // seconds, which each renewal asks for again
	Expires time.Time `json:"expires,omitzero"`
	Final   bool      `json:"final,omitempty"` // no renewal will extend it
}

// Ended is a Term that is over on every clock.
var Ended = Term{Expires: time.Unix(0, 0).UTC(), Final: true}

// NewTerm is a life of seconds. asked is when the request left, so that a slow
// reply errs on the early side.
func NewTerm(asked time.Time, seconds int, renewable bool) Term {
	if seconds <= 0 {
		return Term{}
	}
	return Term{TTL: seconds, Expires: asked.Add(time.Duration(seconds) * time.Second).UTC(), Final: !renewable}
}

// Renewed is t after a renewal. Vault shows that the maximum is near only by
// granting less than was asked.
func (t Term) Renewed(asked time.Time, granted int) Term {
	if granted <= 0 {
		return Ended
	}
	renewed := NewTerm(asked, granted, granted >= t.TTL)
	renewed.TTL = max(t.TTL, granted)
	return renewed
}

// EndingBy is t for a lease whose token is no longer renewed and expires at end.
// It is due for replacement at once.
func (t Term) EndingBy(end, now time.Time) Term {
	expires := Earliest(t.Expires, end)
	if !expires.After(now) {
		return Ended
	}
	return Term{TTL: 3 * (int(expires.Sub(now).Seconds()) + 1), Expires: expires, Final: true}
}

// Uncut undoes EndingBy, given an earlier term of the same lease. Of all that makes a term final, only that cut changes its TTL.
func (t Term) Uncut(earlier Term) Term {
	if !t.Final || t.IsEnded() || t.TTL == earlier.TTL {
		return t
	}
	return Term{TTL: earlier.TTL, Expires: t.Expires, Final: earlier.Final}
}

// IsEnded reports whether t is Ended, and not just expired on this clock.
func (t Term) IsEnded() bool { return t.Expires.Equal(Ended.Expires) }

// RenewAt is zero if t cannot be renewed.
func (t Term) RenewAt() time.Time {
	if t.Final {
		return time.Time{}
	}
	return t.thirdsLeft(2)
}

// ReplaceAt is reached by a Term that is final, or whose renewals keep failing.
func (t Term) ReplaceAt() time.Time { return t.thirdsLeft(1) }

func (t Term) thirdsLeft(n int) time.Time {
	if t.Expires.IsZero() {
		return time.Time{}
	}
	return t.Expires.Add(-time.Duration(float64(n*t.TTL) / 3 * float64(time.Second)))
}

// Token is a login.
type Token struct {
	Value    string `json:"value"`
	Term     Term   `json:"term,omitzero"`
	Batch    bool   `json:"batch,omitempty"`   // Vault cannot revoke it
	NoLookup bool   `json:"blind,omitempty"`   // its policies do not let it look itself up
	Limited  bool   `json:"limited,omitempty"` // each request takes one of its uses, and its leases end with the last
}

// Secret is the reply from one source. With a zero Term it is read again at each poll.
type Secret struct {
	Data    map[string]string `json:"data,omitempty"` // empty if an optional source is missing
	LeaseID string            `json:"lease_id,omitempty"`
	Term    Term              `json:"term,omitzero"`

	// A reply with no lease may state when its values change, as a static role's does.
	Ends   time.Time `json:"ends,omitzero"`
	Reread time.Time `json:"reread,omitzero"`

	Generated bool `json:"generated,omitempty"` // each request gives new values, so a poll can find no edit
}

// DueAt is when s is fetched again, apart from polls.
func (s Secret) DueAt() time.Time { return Earliest(s.Term.ReplaceAt(), s.Reread) }

// Issued reports whether Vault made s for us, so that asking again would make another.
func (s Secret) Issued() bool { return s.LeaseID != "" || !s.Term.Expires.IsZero() }

// Holding is a token and what it fetched, by source. Its leases end with the token.
type Holding struct {
	Token   Token             `json:"token,omitzero"`
	Secrets map[string]Secret `json:"secrets,omitempty"`
}

// Clone returns a Holding whose secrets can be replaced without changing h.
func (h Holding) Clone() Holding {
	secrets := make(map[string]Secret, len(h.Secrets))
	maps.Copy(secrets, h.Secrets)
	return Holding{Token: h.Token, Secrets: secrets}
}

// Expires is when the first of its parts ends.
func (h Holding) Expires() time.Time {
	first := h.Token.Term.Expires
	for _, secret := range h.Secrets {
		first = Earliest(first, secret.Term.Expires)
	}
	return first
}

// SourceExpires is when the values of one source stop working.
func (h Holding) SourceExpires(source string) time.Time {
	secret := h.Secrets[source]
	if secret.LeaseID == "" {
		return secret.Term.Expires
	}
	return Earliest(secret.Term.Expires, h.Token.Term.Expires)
}

// WithToken returns h under a new token. Its leases end with the old one, so they are due for replacement.
func (h Holding) WithToken(token Token, now time.Time) Holding {
	next := h.Clone()
	for source, secret := range h.Secrets {
		if secret.LeaseID != "" {
			secret.Term = secret.Term.EndingBy(h.Token.Term.Expires, now)
			next.Secrets[source] = secret
		}
	}
	next.Token = token
	return next
}

// Revoked returns h with its token, and so its leases, Ended.
func (h Holding) Revoked() Holding {
	h.Token.Term = Ended
	return h.WithToken(h.Token, Ended.Expires)
}

func (h Holding) sameValues(other Holding) bool {
	return maps.EqualFunc(h.Secrets, other.Secrets, func(a, b Secret) bool { return maps.Equal(a.Data, b.Data) })
}

// Earliest takes the zero time for never.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// Due reports whether at has come. The zero time never does.
func Due(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }
