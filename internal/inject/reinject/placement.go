package reinject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// initOrder is the pod's init containers, after any moves.
type initOrder []*pod.Container

// find returns a container with the index that it has in this order.
func (o initOrder) find(c *pod.Container) *want.App {
	moved := *c
	if c.IsInit {
		moved.Index = slices.Index(o, c)
	}
	return &want.App{Container: &moved}
}

// moveProviders puts Latchkey's init containers behind the one that latchkey/after names. A mesh whose webhook ran
// after Latchkey's may have put its proxy behind the providers that need it.
func (e *Earlier) moveProviders(q *want.Request, rest *layout.Layout) initOrder {
	order := initOrder(slices.Clone(e.Whole.Apps[:len(e.Whole.InitContainers)]))
	if q.AfterIndex < 0 {
		return order
	}
	after := e.Whole.InitIndex(e.App.InitContainers[q.AfterIndex].Name)
	for n, c := range e.inits {
		if from := c.Index - n; c.Index < after {
			rest.Moves = append(rest.Moves, layout.Move{From: from, To: after, Container: e.Whole.InitContainers[c.Index].JSON})
			order = slices.Insert(slices.Delete(order, from, from+1), after, c)
		}
	}
	return order
}

// placeMissing leaves in rest the containers that the pod lacks, each behind the one before it in the layout.
// It returns all of Latchkey's containers.
func (e *Earlier) placeMissing(l, rest *layout.Layout, order initOrder) []layout.Container {
	if len(e.own()) == 0 {
		return slices.Concat(l.Inits(), l.Ordinary())
	}
	var all []layout.Container // with an empty item for each of the app's init containers
	for _, c := range order {
		all = append(all, listed(c))
	}
	isLatchkeys := func(c layout.Container) bool { return c.Name != "" }
	next := slices.IndexFunc(all, isLatchkeys)
	if next < 0 {
		next = l.Request.AfterIndex + 1
	}
	// A provider that the layout knows nothing of may write what a new container reads.
	for i, c := range order {
		if isOwn(c) && !isSidecar(c) && !slices.ContainsFunc(l.Containers, func(wanted layout.Container) bool { return wanted.Name == c.Name }) {
			next = i + 1
		}
	}
	rest.Containers = nil
	for _, c := range l.Inits() {
		if e.Own(c.Name) != nil {
			next = max(next, slices.IndexFunc(all, func(other layout.Container) bool { return other.Name == c.Name })+1)
			continue
		}
		c.Index, next = next, next+1
		all, rest.Containers = slices.Insert(all, c.Index, c), append(rest.Containers, c)
	}
	for _, c := range e.ordinary {
		all = append(all, listed(c))
	}
	for _, c := range l.Ordinary() {
		if e.Own(c.Name) == nil {
			all, rest.Containers = append(all, c), append(rest.Containers, c)
		}
	}
	return slices.DeleteFunc(all, func(c layout.Container) bool { return !isLatchkeys(c) })
}

// listed describes one of Latchkey's containers as the patched pod has it.
func listed(c *pod.Container) (described layout.Container) {
	if isOwn(c) {
		described.Name, described.Image, described.Ordinary = c.Name, c.Image, !c.IsInit
		if c.RestartPolicy != "" || lostItsRestartPolicy(c) {
			described.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
	}
	return described
}
