package vaultagent

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// The pod mounts Vault Agent's configuration and template files, and latchkey-fetch reads them, as Vault Agent did. So
// nothing of a ConfigMap reaches a patch, and the webhook need not read one that lacks Latchkey's label.
// Where the Lookup does give the ConfigMap, admission runs the same checks ahead of the pod.

// readWithConfigMap reads the annotations that still count beside agent-configmap.
func (t *translator) readWithConfigMap() {
	if !pod.IsObjectName(t.ConfigMap) {
		t.denyf(keyConfigMap, "this must be the name of a ConfigMap")
	}
	home := t.volume(keyVolumePath, defaultDir)
	for _, name := range t.secretNames() {
		t.volume(prefixVolumePath+name, home)
	}
	t.Files = agent.Files{{Key: keyConfigMap, Config: true}}
	t.mountSecrets()
	if t.readLifetime(); t.InitMounts {
		t.Configs = append(t.Configs, agent.InitConfig)
	}
	if !t.boolean(keyOnlyInit, false) || !t.InitMounts {
		t.Configs = append(t.Configs, agent.SidecarConfig)
	}
}

// finishSetup gives the provider the volumes beyond the app's own, and tells it of them and of the listeners.
func (a *admission) finishSetup(q *want.Request, p *want.Provider) {
	a.setup.Listeners, a.setup.Configs = a.Listeners, a.Configs
	if a.ConfigMap == "" {
		a.setup.TokenFile = ""
	} else {
		a.setup.Mounts, a.setup.SharesProcesses = a.sharedMounts(), a.ShareProcesses || pod.IsTrue(a.pod.SharePID)
		volume := pod.VolumeName("configmap", a.ConfigMap)
		if a.expects(a.configVolume()) {
			volume = a.configVolume()
		}
		source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: a.ConfigMap}}
		a.mount(p, "config", agent.ConfigDir, want.Mount{Volume: volume, Source: corev1.VolumeSource{ConfigMap: source}})
	}
	p.Renews = p.Renews || len(a.Listeners) > 0 // the app's calls through the proxy need the sidecar and its token
	a.mountHomes(p)
	a.copyMounts(q, p)
	a.checkVolumes(p)
	for _, need := range a.Needs {
		if len(a.setup.Find(need.Text)) == 0 {
			a.report.Deny(Code, need.At, "%s", agent.NoSuchFile)
		}
	}
	if len(a.setup.Mounts)+len(a.setup.Listeners) > 0 {
		p.ExtraEnv = append(p.ExtraEnv, corev1.EnvVar{Name: agent.EnvSetup, Value: varref.Escape(pod.Encode(a.setup))})
		a.checkAhead(p)
	}
}

// checkAhead finds what would stop the init container.
func (a *admission) checkAhead(p *want.Provider) {
	at, config := a.At(keyCache), new(agent.Config)
	if a.ConfigMap != "" {
		at = a.At(keyConfigMap)
		if config = a.readConfig(at); config == nil {
			return
		}
	}
	if len(a.Listeners)+len(config.Listeners) > 0 && p.Refresh == 0 {
		a.report.Deny(Code, at, "the proxy needs the sidecar; remove `refresh: never` from the type vault")
	}
	has := map[string]string{}
	for _, v := range p.Env {
		has[v.Name] = v.Value
	}
	// Only the pod can compare a lock whose value the kubelet expands.
	setup := a.setup
	setup.Locked = slices.DeleteFunc(slices.Clone(setup.Locked), func(name string) bool { return strings.Contains(has[name], "$(") })
	_, err := setup.Parameters(config, has)
	a.denyEach(at, err)
	for _, warning := range config.Warnings {
		a.report.Warn(Code, at, "%s", warning)
	}
	for _, file := range slices.Concat(a.Files, config.Files) {
		if file.Source != "" {
			a.checkSource(a.At(cmp.Or(file.Key, keyConfigMap)), file, p)
		}
	}
}

func (a *admission) denyEach(at problem.Place, err error) {
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.report.Deny(Code, at, "%s", line)
		}
	}
}

// readConfig returns nil unless the configuration can be read and served.
func (a *admission) readConfig(at problem.Place) *agent.Config {
	stored := a.readConfigMap(at, a.ConfigMap)
	if stored == nil {
		return nil
	}
	config, err := a.setup.ReadConfig(func(key string) []byte {
		if file := stored.File(key); file != nil {
			return append([]byte{}, file.Data...)
		}
		return nil
	})
	if a.denyEach(at, err); err != nil {
		return nil
	}
	return config
}

func (a *admission) readConfigMap(at problem.Place, name string) *want.ConfigMap {
	if stored := new(want.ConfigMap); pod.IsObjectName(name) && a.lookup.Read("ConfigMap", name, stored) == nil {
		return stored
	}
	a.report.Warn(Code, at, "ConfigMap %q was not checked, so a fault in it will stop the init container; "+
		`run latchkey explain with it, or label it %s: "true"`, name, contract.LabelConfig)
	return nil
}

// checkSource checks a template file, if a ConfigMap holds it.
func (a *admission) checkSource(at problem.Place, file agent.File, p *want.Provider) {
	name, key := a.configMapKey(file.Source, p)
	if name == "" {
		if a.setup.Has(file.Source) {
			a.report.Warn(Code, at, "a template file is in no ConfigMap, so a fault in it will stop the init container")
		}
		return
	}
	stored := a.readConfigMap(at, name)
	if stored == nil {
		return
	}
	err := errors.New("the ConfigMap has no key for it")
	if text := stored.File(key); text != nil {
		file.Text = string(text.Data)
		err = a.setup.Check(file)
	}
	if err != nil {
		a.report.Deny(Code, at, "the template file %s: %v", file.Source, err)
	}
}

// configMapKey returns the ConfigMap and the key that give a file of Vault Agent's container, or "".
func (a *admission) configMapKey(file string, p *want.Provider) (name, key string) {
	found := a.setup.Find(file)
	if len(found) == 0 {
		return "", ""
	}
	m := p.ExtraMounts[slices.IndexFunc(p.ExtraMounts, func(m want.Mount) bool { return m.Dir == contract.Agent+"/"+found[0].Name })]
	source := m.Source.ConfigMap
	if v := a.pod.Volume(m.Volume); v != nil {
		source = v.ConfigMap
	}
	if source == nil {
		return "", ""
	}
	key = strings.Trim(m.SubPath+"/"+found[0].Below(file), "/")
	for _, item := range source.Items {
		if pod.SamePath(item.Path, key) {
			return source.Name, item.Key
		}
	}
	if len(source.Items) > 0 {
		key = ""
	}
	return source.Name, key
}
