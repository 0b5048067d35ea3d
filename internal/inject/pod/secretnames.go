package pod

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// Reference is a Secret that the app refers to.
type Reference struct {
	Secret string
	// Optional is set if the pod can start without it.
	Optional bool
}

// String is how a status records the reference.
func (r Reference) String() string {
	if r.Optional {
		return r.Secret + "?"
	}
	return r.Secret
}

// ParseReference undoes String.
func ParseReference(text string) Reference {
	secret, optional := strings.CutSuffix(text, "?")
	return Reference{secret, optional}
}

// references lists the app's references to Secrets whose names start with prefix.
func (p *Pod) references(prefix string) (found []Reference) {
	add := func(secret string, optional *bool) {
		if secret != "" && strings.HasPrefix(secret, prefix) {
			found = append(found, Reference{secret, IsTrue(optional)})
		}
	}
	for _, secret := range p.ImagePullSecrets {
		add(secret.Name, nil)
	}
	for i := range p.Volumes {
		sources, _ := p.Volumes[i].Sources()
		for _, source := range sources {
			if source.Secret != nil {
				add(source.Secret.Name, source.Secret.Optional)
			}
		}
		add(p.Volumes[i].DriverSecret(), nil)
	}
	for _, c := range p.Apps {
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				add(from.SecretRef.Name, from.SecretRef.Optional)
			}
		}
		if !bytes.Contains(c.RawEnv, []byte(prefix)) {
			continue // every pod of the cluster passes through here
		}
		for _, v := range c.Env() {
			if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
				add(v.ValueFrom.SecretKeyRef.Name, v.ValueFrom.SecretKeyRef.Optional)
			}
		}
	}
	return found
}

// Distinct sorts references, and keeps one for each Secret. That one is optional only if all are.
func Distinct(references []Reference) []Reference {
	slices.SortFunc(references, func(a, b Reference) int {
		return cmp.Or(cmp.Compare(a.Secret, b.Secret), cmp.Compare(a.String(), b.String()))
	})
	return slices.CompactFunc(references, func(a, b Reference) bool { return a.Secret == b.Secret })
}

// SecretsInUse lists, sorted, the Secrets that the app refers to.
func (p *Pod) SecretsInUse() (names []string) {
	for _, ref := range Distinct(p.references("")) {
		names = append(names, ref.Secret)
	}
	return names
}
