package layout

import (
	"cmp"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// security fills in what a registry's entry leaves out, so that a pod which passed Pod Security's
// `restricted` still does. It forces no user, since OpenShift assigns one.
func security(p *pod.Pod, q *want.Request, name string, entry *corev1.SecurityContext) *corev1.SecurityContext {
	s, main := new(corev1.SecurityContext), &q.Main.Security
	if entry != nil {
		*s = *entry
	}
	s.RunAsUser = cmp.Or(s.RunAsUser, q.RunAs.User, main.User)
	s.RunAsGroup = cmp.Or(s.RunAsGroup, q.RunAs.Group, main.Group)
	if fixed, found := q.Users[name]; found {
		s.RunAsUser, s.RunAsGroup = fixed.User, fixed.Group
	}
	s.RunAsNonRoot = cmp.Or(s.RunAsNonRoot, main.NonRoot)
	s.Capabilities = cmp.Or(s.Capabilities, &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}})
	// A pod's own profile must not be overridden. OpenShift's anyuid forbids every profile, and its
	// other constraints set one themselves.
	if p.Security.Seccomp == nil && !p.OnOpenShift() {
		s.SeccompProfile = cmp.Or(s.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	}
	// The API server refuses a privileged container that may not escalate.
	if !pod.IsTrue(s.Privileged) {
		s.AllowPrivilegeEscalation = cmp.Or(s.AllowPrivilegeEscalation, new(false))
	}
	return s
}

// ProviderSecurity is the security context of a provider's init container, and of its sidecar.
func ProviderSecurity(p *pod.Pod, q *want.Request, provider *want.Provider) *corev1.SecurityContext {
	return security(p, q, pod.InitName(provider.Type), provider.SecurityContext)
}

// stepSecurity stands for an entry's, in the containers that call no store.
var stepSecurity = &corev1.SecurityContext{ReadOnlyRootFilesystem: new(true)}

// DeliverySecurity is the security context of the first carrier, which owns what the delivery writes.
func DeliverySecurity(p *pod.Pod, q *want.Request) *corev1.SecurityContext {
	if last := lastBuiltin(q); last != nil {
		return ProviderSecurity(p, q, last)
	}
	return security(p, q, firstCarrier(q), stepSecurity)
}

// Access is what a pod's spec shows about a container and a file.
type Access int

const (
	CannotRead Access = iota
	MayRead           // that depends on the image's user, or on its groups
	CanRead
)

// fetchImageID is the user and the group of the latchkey-fetch image.
const fetchImageID = 65532

// AccessOf judges a file of some mode that writer made. An image's own user is unknown, unless latchkey/run-as states it.
func AccessOf(p *pod.Pod, q *want.Request, reader *pod.Container, writer *corev1.SecurityContext, mode fs.FileMode) Access {
	user, group := cmp.Or(p.UserOf(reader), q.RunAs.User), cmp.Or(reader.Security.Group, p.Security.Group, q.RunAs.Group)
	owner, ownerGroup := cmp.Or(writer.RunAsUser, p.Security.User), cmp.Or(writer.RunAsGroup, p.Security.Group)
	if owner == nil {
		owner = new(int64(fetchImageID))
		ownerGroup = cmp.Or(ownerGroup, owner)
	}
	// With fsGroup every file of the volume has that group, and so has every container.
	inGroup := p.Security.FSGroup != nil ||
		ownerGroup != nil && (group != nil && *group == *ownerGroup || slices.Contains(p.Security.Groups, *ownerGroup))
	byGroup := mode&0o040 != 0
	switch {
	case mode&0o004 != 0, byGroup && inGroup, user != nil && (*user == *owner || *user == 0 && overridesModes(reader)):
		return CanRead
	case user == nil, byGroup && (group == nil || ownerGroup == nil):
		return MayRead
	}
	return CannotRead
}

// overridesModes reports whether root in the container may read any file.
func overridesModes(c *pod.Container) bool {
	const override = "DAC_OVERRIDE"
	add, drop := c.Security.Capabilities.Add, c.Security.Capabilities.Drop
	return slices.Contains(add, override) || !slices.Contains(drop, "ALL") && !slices.Contains(drop, override)
}
