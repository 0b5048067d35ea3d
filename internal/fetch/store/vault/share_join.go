package vault

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store/lease"
)

// joinWait is how long a starting pod waits for newer values that are being
// fetched, when the current ones are good.
const joinWait = 3 * time.Second

// join is the init container's work with SHARE. It returns once the pod has the values that its peers use.
func (s *sharing) join(ctx context.Context) error {
	if s.token().Limited {
		return s.limitedRole()
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slots, finished := make(chan struct{}, workers), make(chan struct{}, 1)
	var last error
	for start, revoked := s.now(), false; ctx.Err() == nil; {
		action := s.advance(ctx)
		if action.Op == lease.Switch {
			var err error
			if revoked, err = s.adopt(ctx); err != nil {
				return err
			}
			continue
		}
		s.startTasks(ctx, &tasks, slots, finished)
		usable, blocking, others := s.assess(action)
		if usable && !revoked && (!action.Working || s.now().Sub(start) > joinWait) {
			if failure := errors.Join(blocking, others); failure != nil {
				s.warnOnce("starting with the workload's last good values: " + failure.Error())
			}
			return nil
		}
		if blocking != nil && !action.Working && !store.IsTransient(blocking) {
			return blocking
		}
		if blocking != nil && (last == nil || ctx.Err() == nil) {
			last = blocking
		}
		select {
		case <-time.After(max(action.Until.Sub(s.now()), 50*time.Millisecond)):
		case <-finished:
		case <-ctx.Done():
		}
	}
	tasks.Wait()
	return s.explainDeadline(last)
}

// limitedRole is the error for a role whose tokens can be used up. No replica can know how many uses the holder has left.
func (s *sharing) limitedRole() error {
	return &store.Error{
		Cause: fmt.Sprintf("the role %q has token_num_uses, so every replica would lose the shared leases once their token is used up", s.role),
		Fix:   "set it to 0, or remove SHARE",
	}
}

// startTasks runs what the replica has assigned, and signals finished after each.
func (s *sharing) startTasks(ctx context.Context, tasks *sync.WaitGroup, slots, finished chan struct{}) {
	for _, src := range s.sources {
		if task, assigned := s.begin(src); assigned {
			tasks.Go(func() {
				slots <- struct{}{}
				s.runTask(ctx, src, task)
				<-slots
				select {
				case finished <- struct{}{}:
				default:
				}
			})
		}
	}
}

// explainDeadline says why a pod has no values in time. last is the last failure that the record showed.
func (s *sharing) explainDeadline(last error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := asError(s.replica.Unpublished()); own != nil {
		return own
	} else if last != nil {
		return last
	}
	return &store.Error{
		Path: s.path.String(), Cause: "another replica was still fetching at the deadline",
		Fix: "see that replica's log, or raise TIMEOUT", Transient: true,
	}
}

// assess reports whether the pod can start, the failures that may keep it from that, and the rest.
func (s *sharing) assess(wait lease.Action) (usable bool, blocking, others error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	holding, _ := s.replica.Current()
	blocking = asError(wait.Failure)
	for _, src := range s.sources {
		switch failure, failing := s.replica.Failure(src.id); {
		case !failing:
		case lease.Due(holding.SourceExpires(src.id), s.now()):
			blocking = errors.Join(blocking, asError(&failure))
		default:
			others = errors.Join(others, asError(&failure))
		}
	}
	return s.replica.Usable(s.now()), blocking, others
}

// adopt checks the leases that the pod has switched to, because someone who revokes one and
// restarts the pods expects another. It also renews those that are due: there may be no sidecar.
func (s *sharing) adopt(ctx context.Context) (revoked bool, err error) {
	s.mu.Lock()
	holding, _ := s.replica.Current()
	s.mu.Unlock()
	term, err := s.checkHolder(ctx, holding.Token)
	revoked = term.IsEnded()
	for _, src := range s.sources {
		if secret := holding.Secrets[src.id]; err == nil && !revoked && secret.LeaseID != "" && !lease.Due(secret.Term.Expires, s.now()) {
			term, err = s.verifyLease(ctx, holding.Token, src.name(), secret)
			revoked = term.IsEnded()
		}
	}
	if revoked {
		s.tell(s.replica.Suspect)
	}
	if revoked || err != nil {
		return revoked, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinWait)
	defer cancel()
	var renewals sync.WaitGroup
	for _, src := range s.sources {
		renewals.Go(func() { _ = s.renew(ctx, src) }) // the lease is still good, and is replaced if this keeps failing
	}
	renewals.Wait()
	return false, nil
}

// leave publishes the result of a claim that was interrupted, so that
// the others need not wait for it to lapse.
func (s *sharing) leave(ctx context.Context) {
	for s.replica.Leave(); s.replica.Busy(); {
		if s.advance(ctx); s.replica.Busy() && !store.Sleep(ctx, 200*time.Millisecond) {
			return
		}
	}
}
