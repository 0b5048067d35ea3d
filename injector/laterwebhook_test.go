package injector_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// laterChanges are what other webhooks do to a pod between two passes.
var laterChanges = map[string]func(p *corev1.Pod){
	"a container first": func(p *corev1.Pod) {
		p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "first", Command: []string{"a"}})
	},
	"a container without a command": func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "last"}) },
	"an init container first": func(p *corev1.Pod) {
		p.Spec.InitContainers = slices.Insert(p.Spec.InitContainers, 0, corev1.Container{Name: "iptables"})
	},
	"the proxy": func(p *corev1.Pod) {
		p.Spec.InitContainers = append(p.Spec.InitContainers, corev1.Container{Name: "proxy", Command: []string{"a"}})
	},
	"a variable in every container": func(p *corev1.Pod) {
		for _, list := range [][]corev1.Container{p.Spec.InitContainers, p.Spec.Containers} {
			for i := range list {
				list[i].Env = slices.Insert(list[i].Env, 0, corev1.EnvVar{Name: "THEIRS", Value: "x"})
			}
		}
	},
	"a reference to the Secret": func(p *corev1.Pod) {
		ref := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "db"}, Key: "late"}
		c0(p).Env = append(c0(p).Env, corev1.EnvVar{Name: "LATE", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: ref}})
	},
	"a mount of the Secret": func(p *corev1.Pod) {
		if slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "tls" }) {
			c0(p).VolumeMounts = append(c0(p).VolumeMounts, corev1.VolumeMount{Name: "tls", MountPath: "/late", SubPath: "key"})
		}
	},
	"a wrapper and a probe": func(p *corev1.Pod) {
		c0(p).Command = slices.Insert(c0(p).Command, 0, "wrapper")
		c0(p).LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"probe"}}}}
	},
	"older types": func(p *corev1.Pod) {
		for _, list := range [][]corev1.Container{p.Spec.InitContainers, p.Spec.Containers} {
			for i := range list {
				list[i].RestartPolicy = nil
				for _, v := range list[i].Env {
					if v.ValueFrom != nil {
						v.ValueFrom.FileKeyRef = nil
					}
				}
			}
		}
	},
}

func c0(p *corev1.Pod) *corev1.Container {
	return &p.Spec.Containers[slices.IndexFunc(p.Spec.Containers, func(c corev1.Container) bool { return c.Name == "c0" })]
}

// delivered names every variable and volume of a pod's delivery.
func (o outcome) delivered() (names []string) {
	d, _ := o.delivery()
	if d.EnvFile != nil {
		d.Variables = append(d.Variables, d.EnvFile.Variables...)
	}
	for _, container := range d.Variables {
		for _, v := range container.Entries {
			names = append(names, container.Container+" "+v.Label()+"="+v.File)
		}
	}
	for _, v := range d.Volumes {
		names = append(names, "volume "+v.Name)
	}
	return names
}

func TestASecondPassLosesNothingAndServesWhatCameSince(t *testing.T) {
	changes := rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Sorted(maps.Keys(laterChanges))), 1, 4, rapid.ID)
	afterTheProxy := func(t *rapid.T, _ *scene, p *corev1.Pod) { p.Annotations["latchkey/after"] = pick(t, "", "", "proxy") }
	rapid.Check(t, func(t *rapid.T) {
		s, before, text := drawScene(t, false, withDelivery, afterTheProxy)
		first := s.admitJSON(t, text)
		changed := first.pod.DeepCopy()
		for _, name := range changes.Draw(t, "changes") {
			laterChanges[name](changed)
		}
		text = kit.Must(json.Marshal(changed))
		if plan, _ := s.decide(t, text); plan.Result == injector.Denied {
			for _, d := range plan.Diagnostics {
				// A container may now start too early, or need a launcher that it has no command for.
				if d.Severity == injector.SeverityDenial && d.Code != injector.CodeOrder && d.Code != injector.CodeLauncher {
					t.Fatalf("denied: %q", plan.Problems)
				}
			}
			return
		}
		second := s.admitJSON(t, text)
		mentions(t, second.delivered(), first.delivered()...)
		for _, c := range second.all() {
			equal(t, "launchers of "+c.Name, strings.Count(strings.Join(c.Command, " "), contract.Launcher) > 1, false)
			sidecar := second.env(c.Name)[contract.EnvSidecar] != "" && strings.Contains(second.initNames(), c.Name)
			equal(t, c.Name+" is a native sidecar", c.RestartPolicy != nil, sidecar)
		}
		equal(t, "variables without a source", strings.Count(string(second.json), `"valueFrom":{}`), 0)
		if _, replaced := before.Annotations["latchkey/replace-secret"]; replaced {
			left := regexp.MustCompile(`Ref":\{[^{}]*"name":"db"`).FindAll(second.json, -1)
			equal(t, "references to the Secret", len(left), 0)
		}
	})
}
