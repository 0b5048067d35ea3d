package vault

import (
	"context"
	"crypto/rand"
	"maps"
	mathrand "math/rand/v2"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store/lease"
)

// unrefreshedAge is how old polled values may be for a pod without refresh.
const unrefreshedAge = 10 * time.Second

// sharing carries out against Vault what a lease.Replica decides. The store's mu guards its fields.
type sharing struct {
	*vaultStore
	path    recordPath
	replica *lease.Replica
	next    time.Time // when the replica has more to do
	expires time.Time // when the first part of the record ends, or ended
}

func newSharing(s *vaultStore) (*sharing, error) {
	path, err := s.findRecord()
	// Half of TIMEOUT leaves a waiting pod the other half to take over in.
	settings := lease.Settings{ID: rand.Text(), Every: unrefreshedAge, Claim: s.cfg.Timeout / 2}
	settings.Revision, settings.Starting = s.state.Revision, !s.cfg.Sidecar
	for _, src := range s.sources {
		settings.Sources = append(settings.Sources, src.id)
	}
	if s.cfg.Refresh > 0 {
		settings.Every, settings.Grace = s.cfg.Refresh, s.grace
	}
	if s.cfg.Sidecar {
		settings.Stagger, settings.Values = mathrand.N(min(lease.MaxStagger, s.cfg.Refresh)), maps.Clone(s.state.Own.Secrets)
	}
	return &sharing{vaultStore: s, path: path, replica: lease.NewReplica(settings), next: overdue}, err
}

// recordJob follows the record, and keeps its holder.
func (s *sharing) recordJob() store.Job {
	return store.Job{
		Source: recordSource, Polls: true,
		Run: func(ctx context.Context, _ bool) (store.Outcome, error) {
			action := s.advance(ctx)
			if action.Op == lease.Switch {
				return store.Replaced, nil
			}
			return store.Unchanged, asError(action.Failure)
		},
		Status: func() store.Status {
			return store.Status{Next: s.next, Expires: s.expires, Blocked: s.loggedOut()}
		},
	}
}

// nextExpiry passes over what has already expired. mu must be held.
func (s *sharing) nextExpiry() time.Time {
	holding, _ := s.replica.Current()
	next := holding.Token.Term.Expires
	for _, secret := range holding.Secrets {
		if secret.Term.Expires.After(s.now()) {
			next = lease.Earliest(next, secret.Term.Expires)
		}
	}
	return next
}

// advance performs the replica's actions, up to a Switch or a Wait.
func (s *sharing) advance(ctx context.Context) lease.Action {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		action := s.replica.Next(s.now())
		switch action.Op {
		case lease.Switch:
			s.switchTo(action.Holding)
			s.next = s.now()
			return action
		case lease.Wait:
			s.noteProgress()
			s.next = action.Until
			return action
		}
		actionCtx, cancel := s.beforeExpiry(ctx, s.nextExpiry())
		s.mu.Unlock()
		result := s.perform(actionCtx, action)
		s.mu.Lock()
		cancel()
		s.replica.Done(action, result, s.now())
	}
}

func (s *sharing) perform(ctx context.Context, action lease.Action) (result lease.Result) {
	var err error
	switch action.Op {
	case lease.Read:
		err = s.withToken(ctx, func(token lease.Token) (err error) {
			result.Record, result.Revision, err = s.readRecord(ctx, token.Value, s.path)
			return err
		})
	case lease.Write:
		result.Revision, result.Conflict, err = s.writeRecord(ctx, s.token().Value, s.path, action.Record, action.Revision)
	case lease.Login:
		if result.Token, err = s.login(ctx); err == nil {
			s.cfg.Log.Info("fetching for the whole workload", "record", s.path.String())
		}
		// The role has changed under a running app, for which such a holder is better than none. New pods fail.
		if result.Token.Limited {
			s.warnOnce(s.limitedRole().Error())
		}
	case lease.Check:
		result.Token.Term, err = s.checkHolder(ctx, action.Token)
	case lease.Renew:
		result.Token.Term, err = s.renewToken(ctx, s.withRolesLife(action.Token))
	case lease.Revoke:
		s.abandon(ctx, action.Token)
	}
	result.Failure = asFailure(err)
	return result
}

// checkHolder finds out whether the holder has been revoked, unless asking would take one of its uses.
func (s *sharing) checkHolder(ctx context.Context, holder lease.Token) (lease.Term, error) {
	if holder.Limited {
		return holder.Term, nil
	}
	return s.verifyToken(ctx, holder)
}

// withRolesLife undoes the cut of a holder that a replica with another TOKEN_TTL made.
func (s *sharing) withRolesLife(holder lease.Token) lease.Token {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tokenTTL == 0 {
		holder.Term.TTL = max(holder.Term.TTL, s.state.RoleTTL)
	}
	return holder
}

// switchTo takes a generation's values, and keeps renewing the old ones until the app has let go of them.
func (s *sharing) switchTo(next lease.Holding) {
	old, values := s.state.Shared, map[string]lease.Secret{}
	for _, src := range s.sources {
		have, known := s.state.Own.Secrets[src.id]
		values[src.id] = lease.Secret{Data: next.Secrets[src.id].Data}
		if known && lease.Due(next.SourceExpires(src.id), s.now()) {
			values[src.id] = have // after a restore, the record's ended values may be older than these
		} else if !maps.Equal(have.Data, values[src.id].Data) {
			s.retireSecret(old, src.id, true)
		}
	}
	s.state.Own.Secrets, s.unsaved = values, true
	s.noteProgress()
}

// noteProgress copies to the state what a restarted sidecar needs.
func (s *sharing) noteProgress() {
	for source, secret := range s.replica.Strays() {
		s.discard(source, secret)
	}
	if s.state.Revision != s.replica.Revision() {
		s.state.Revision, s.unsaved = s.replica.Revision(), true
	}
	holding, switched := s.replica.Current()
	if s.expires = holding.Expires(); switched {
		// A new holder may come before any new value, and so without a switch.
		old := s.state.Shared
		sameHolder := old.Token.Value == holding.Token.Value
		if !sameHolder {
			s.retireToken(old, true)
		}
		s.state.Shared = holding.Clone()
		for source, secret := range holding.Secrets {
			// `latchkey rotate` cuts a lease's term to make it due. A stale pod must still be able to renew it.
			if had := old.Secrets[source]; sameHolder && secret.LeaseID != "" && had.LeaseID == secret.LeaseID {
				secret.Term = secret.Term.Uncut(had.Term)
			}
			secret.Data = nil
			s.state.Shared.Secrets[source] = secret
		}
	}
}

// tell gives the replica the result of work beside its loop, and makes that loop due.
func (s *sharing) tell(result func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Each run of the loop goes over every source, so it does not run after each of a poll's many tasks.
	if result(); !s.replica.Gathering(s.now()) {
		s.next = s.now()
	}
}

func asFailure(err error) *lease.Failure {
	if err == nil {
		return nil
	}
	return &lease.Failure{Message: err.Error(), Transient: store.IsTransient(err)}
}

func asError(failure *lease.Failure) error {
	if failure == nil {
		return nil
	}
	return &store.Error{Cause: failure.Message, Transient: failure.Transient}
}
