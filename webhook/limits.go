package webhook

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
)

// Every request reserves its memory before it uses any, and is shed if there is none. The budgets
// add up to 144 MiB, which with the connections and the running decisions is within the chart's limit.
const (
	// maxBody is two objects of the API server's 3 MiB, and 1 MiB for the rest.
	maxBody = 7 << 20
	// smallBody covers nearly every pod. Larger ones have a budget apart, so that they cannot crowd these out.
	smallBody = 128 << 10
	// minBody is the least that a request reserves, which bounds the number of requests.
	minBody = 16 << 10

	bodyBudget = 24 << 20 // each, for small and for large bodies, of requests and of replies
	workBudget = 32 << 20 // each, for decoding small bodies, large ones, and what is looked up

	// maxDecisions run at once, for small and for large bodies each. A body's size says little about its decision:
	// a pod of 4 KB can ask for thousands of variables. Decisions only compute, so running more would finish none sooner.
	maxDecisions = 4

	// maxListed is more items in lists, or keys in a map, than a real pod has. `[{},{},...]` decodes to 100 times its size.
	maxListed = 100_000
	// maxContainers is for one list of them. Deciding on a container takes 3 KiB, even for `{}`.
	maxContainers = 1000
)

type limits struct {
	small, large budgets
	lookedUp     *semaphore.Weighted
}

// budgets are what bodies of one class of size share.
type budgets struct {
	bodies, work, decisions *semaphore.Weighted
}

func newLimits() limits {
	return limits{small: newBudgets(), large: newBudgets(), lookedUp: semaphore.NewWeighted(workBudget)}
}

func newBudgets() budgets {
	return budgets{semaphore.NewWeighted(bodyBudget), semaphore.NewWeighted(workBudget), semaphore.NewWeighted(maxDecisions)}
}

func (l *limits) forSize(size int64) budgets {
	if size > smallBody {
		return l.large
	}
	return l.small
}

// reservation is a share of one budget.
type reservation struct {
	from   *semaphore.Weighted
	amount int64
}

// try releases what r holds before it asks for more, so that two requests cannot deadlock.
func (r *reservation) try(from *semaphore.Weighted, amount int64) bool {
	if r.release(); from.TryAcquire(amount) {
		*r = reservation{from, amount}
	}
	return r.from != nil
}

func (r *reservation) wait(ctx context.Context, from *semaphore.Weighted, amount int64) bool {
	if !r.try(from, amount) && from.Acquire(ctx, amount) == nil {
		*r = reservation{from, amount}
	}
	return r.from != nil
}

func (r *reservation) release() {
	if r.from != nil {
		r.from.Release(r.amount)
		r.from = nil
	}
}

// readBody never waits for its budget: an unread body would hold up its whole HTTP/2 connection.
// It reserves in steps, so that a client that announces a large body and then stalls holds little.
func (c *call) readBody() ([]byte, *refusal) {
	var buffer bytes.Buffer
	for _, size := range []int64{minBody, smallBody, maxBody} {
		if announced := c.http.ContentLength; announced >= 0 {
			size = min(size, announced)
		}
		if !c.reserveBody(size) {
			return nil, overloaded
		}
		room := int(size) + 1 - buffer.Len()
		buffer.Grow(room + bytes.MinRead)
		if _, err := buffer.ReadFrom(io.LimitReader(c.http.Body, int64(room))); err != nil {
			return nil, incomplete
		}
		if int64(buffer.Len()) <= size {
			return buffer.Bytes(), nil
		}
	}
	return nil, tooLarge
}

func (c *call) reserveBody(size int64) bool {
	return c.body.try(c.limits.forSize(size).bodies, max(size, minBody))
}

// reserveWork waits for memory and then for a turn to decide. A request whose client has left gets neither.
func (c *call) reserveWork(body []byte) *refusal {
	budgets := c.limits.forSize(int64(len(body)))
	if !c.work.wait(c.ctx, budgets.work, workFor(body)) || !c.turn.wait(c.ctx, budgets.decisions, 1) || c.ctx.Err() != nil {
		return overloaded
	}
	if (len(body) > smallBody || mostListed(body) > maxContainers) && listsTooMuch(body) {
		return tooLarge
	}
	return nil
}

// yieldTurn lets other decisions run while this one waits for another server. resume waits even past the request's
// deadline, so that a denial can name the slow look-up. That wait is short: whoever has a turn only computes.
func (c *call) yieldTurn() (resume func()) {
	y := &c.yielded
	y.Lock()
	defer y.Unlock()
	if y.waits++; y.waits == 1 {
		y.decisions = c.turn.from
		c.turn.release()
	}
	return func() {
		y.Lock()
		defer y.Unlock()
		if y.waits--; y.waits == 0 {
			c.turn.wait(context.WithoutCancel(c.ctx), y.decisions, 1)
		}
	}
}

// yielded counts a decision's waits, since a pod's images are looked up side by side. The last to end takes the turn back.
type yielded struct {
	sync.Mutex
	waits     int
	decisions *semaphore.Weighted
}

// reserveReply exchanges all that the request holds for room for its reply, which a client may be slow to read.
func (c *call) reserveReply(reply []byte) *refusal {
	defer c.releaseWork()
	if size := int64(len(reply)); size > c.body.amount && !c.reserveBody(size) {
		return overloaded
	}
	return nil
}

// workFor estimates the memory that decoding takes: copies of the text, and a struct or YAML node
// for each item. Items of YAML inside a string end in an escaped line break.
func workFor(text []byte) int64 {
	items := bytes.Count(text, []byte{','}) + bytes.Count(text, []byte{'\\'})
	return int64(min(4*len(text)+256*items, workBudget))
}

// mostListed is no less than the number of objects in lists, where null counts as one. Reading every token would add a third to a decision.
func mostListed(body []byte) int {
	return bytes.Count(body, []byte("{")) - bytes.Count(body, []byte(":{")) + bytes.Count(body, []byte("null"))
}

func listsTooMuch(body []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient)
	for listed := 0; listed <= maxListed; {
		parent, tokens := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return false
		}
		if parent == '[' && token.Kind() != ']' {
			if listed++; tokens == maxContainers && listsContainers(decoder.StackPointer().Parent()) {
				return true
			}
		} else if parent == '{' && tokens > 2*maxListed {
			return true
		}
	}
	return true
}

func listsContainers(list jsontext.Pointer) bool {
	return list.LastToken() == "containers" || list.LastToken() == "initContainers"
}
