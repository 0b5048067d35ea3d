package reinject

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// delivered is the delivery that the pod's containers make already. It is the only record of the references to
// replaced Secrets, since the earlier pass has rewritten those.
type delivered struct {
	delivery  contract.Delivery
	carriers  []string
	malformed bool
}

func readDelivery(own []*pod.Container) (d delivered) {
	var parts []string
	for _, c := range own {
		if found := partsOf(c); len(found) > 0 && c.Name != pod.EnvChecker {
			parts, d.carriers = found, append(d.carriers, c.Name)
		}
	}
	d.malformed = len(parts) > 0 && json.Unmarshal([]byte(strings.Join(parts, "")), &d.delivery) != nil
	return d
}

// partsOf returns the values of the variables over which a container's delivery is split.
func partsOf(c *pod.Container) (parts []string) {
	for {
		part, _ := pod.ValueOf(c.Env(), contract.DeliveryPart(len(parts)))
		if part == "" {
			return parts
		}
		parts = append(parts, varref.Unescape(part))
	}
}

// keepDelivery asks again for all that is delivered, so that the layout makes one delivery of the old and the new.
func (e *Earlier) keepDelivery(r *finding.Report, q *want.Request) {
	if e.malformed {
		r.Deny(Code, finding.Container(e.carriers[len(e.carriers)-1]), "%s was altered; %s", contract.EnvDelivery, startAgain)
	}
	q.Carriers, q.Required, q.Unreferenced = e.carriers, e.delivery.Required, nil
	if f := e.delivery.EnvFile; f != nil {
		q.EnvFormat, q.EnvFiles = f.Format, f.Files
	}
	for i := range q.Apps {
		e.keepEnvFileVariables(&q.Apps[i])
		e.keepLauncherVariables(&q.Apps[i])
	}
	e.checkNewCopies(r, q)
	var volumes []want.SecretVolume
	for _, v := range e.delivery.Volumes {
		now := e.Whole.Volume(v.Name)
		switch i := slices.IndexFunc(q.SecretVolumes, func(asked want.SecretVolume) bool { return asked.Name == v.Name }); {
		case i >= 0: // a webhook has put the replaced Secret back
			volumes, q.SecretVolumes = append(volumes, q.SecretVolumes[i]), slices.Delete(q.SecretVolumes, i, i+1)
		case now != nil && !now.InMemory():
			r.Deny(Code, finding.Volume(v.Name), "this was changed after it had replaced a Secret; %s", startAgain)
		default:
			volumes = append(volumes, e.secretVolume(q, v))
		}
	}
	q.SecretVolumes = append(volumes, q.SecretVolumes...)
}

// checkNewCopies denies a pod its first variables or volumes if it has a sidecar that the request knows nothing of.
// That sidecar would replace a credential, and leave those copies dead.
func (e *Earlier) checkNewCopies(r *finding.Report, q *want.Request) {
	hasVariables := slices.ContainsFunc(q.Apps, func(app want.App) bool { return len(app.Variables) > 0 })
	had := e.delivery
	if (!hasVariables || had.Launcher || had.EnvFile != nil) && (len(q.SecretVolumes) == 0 || len(had.Volumes) > 0) {
		return
	}
	for _, c := range e.own() {
		isAsked := func(p want.Provider) bool { return pod.SidecarName(p.Type) == c.Name }
		if refreshOf(c) > 0 && isSidecar(c) && !slices.ContainsFunc(q.Providers, isAsked) {
			r.Deny(Code, finding.Container(c.Name), "this was made for another spec, and would not refresh the pod's new variables or volumes; %s",
				startAgain)
		}
	}
}

// secretVolume turns a delivered volume back into the request for it.
func (e *Earlier) secretVolume(q *want.Request, v contract.Volume) want.SecretVolume {
	wanted := want.SecretVolume{Name: v.Name, Mounters: q.Mounters(v.Name)}
	for _, s := range v.Sources {
		source := want.SecretSource{Dir: s.Dir, Mode: int32(s.Mode), Optional: s.Optional, By: s.By, Tree: s.Tree}
		for _, item := range s.Items {
			source.Items = append(source.Items, corev1.KeyToPath{Key: item.Key, Path: item.Path, Mode: new(int32(item.Mode))})
		}
		if others := e.Whole.Volume(s.Projection); others != nil {
			source.Others, _ = others.Sources()
		}
		wanted.Sources = append(wanted.Sources, source)
	}
	return wanted
}

func (d delivered) fills(volume string) bool {
	return slices.ContainsFunc(d.delivery.Volumes, func(v contract.Volume) bool { return v.Name == volume })
}

// mountsAsWritten returns a container's mounts as they were while the delivered volumes were Secrets.
func (d delivered) mountsAsWritten(c *pod.Container) []corev1.VolumeMount {
	mounts := slices.Clone(c.Mounts)
	for i := range mounts {
		part := pod.PartOf(&mounts[i])
		if contract.Within(*part, contract.VolumeData) && d.fills(mounts[i].Name) {
			*part = strings.TrimPrefix(strings.TrimPrefix(*part, contract.VolumeData), "/")
		}
	}
	return mounts
}
