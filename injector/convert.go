package injector

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/spec"
	"github.com/latchkey-k8s/latchkey/providers"
)

// These functions translate between the public types and those of the stages.

func (r Request) input() inject.Input {
	in := inject.Input{VaultAgent: r.VaultAgent, Input: want.Input{
		Namespace: want.Namespace{Metadata: pod.Metadata{Name: r.Namespace.Name, Annotations: r.Namespace.Annotations}},
		Registry:  (*registry.Registry)(r.Registry),
		Lookup:    want.Lookup(r.Lookup),
		AppSpec:   (*want.File)(r.AppSpec),
		Keeper:    r.Keeper,
		FIAAS:     r.FIAAS,
		EnvFormat: string(r.EnvFormat),
	}}
	if r.Image != nil {
		in.Image = func(query want.ImageQuery) (want.Image, error) {
			image, err := r.Image(ImageQuery(query))
			return want.Image(image), err
		}
	}
	if r.Pod != nil {
		in.Pod = &r.Pod.read
	}
	return in
}

func planOf(p *pod.Pod, d inject.Decision) *Plan {
	plan := &Plan{
		Status: Status{Result(d.Result), d.Rule, d.Source, d.App, d.Note, d.Types, d.VaultAgent, d.Parameters, d.Names, d.Main},
		Reason: d.Reason, Problems: d.Problems.Strings(), Warnings: d.Warnings.Strings(), NoEffect: d.NoEffect,
		Diagnostics: diagnosticsOf(d.Report), Patch: d.Patch, pod: p,
	}
	if d.Layout == nil {
		return plan
	}
	for _, c := range d.Containers {
		plan.Containers = append(plan.Containers, Container{c.Name, c.Image, c.Ordinary || c.RestartPolicy != nil})
	}
	for _, app := range d.Layout.Apps {
		if reader, sees := readerOf(d.Layout.Request, app); sees {
			plan.Readers = append(plan.Readers, reader)
		}
	}
	for _, provider := range d.Layout.Request.Providers {
		plan.Providers = append(plan.Providers, providerOf(provider.Provider))
	}
	return plan
}

func readerOf(q *want.Request, app layout.App) (_ Reader, sees bool) {
	w := app.Want
	r := Reader{Container: w.Name, Path: w.Dir, Volumes: app.SecretVolumes, EnvFrom: q.InEnvironment && w.IsReader}
	for _, m := range slices.Concat(w.SharedMounts, w.ExtraMounts) {
		r.Mounts = append(r.Mounts, m.MountPath)
	}
	if r.Launcher = app.Route == want.ByLauncher && w.HasEntrypoint; r.Launcher || app.Route == want.ByKubelet {
		for _, v := range w.Variables {
			// A pod that was served before has some only under the names of the launcher's steps.
			if step, _ := contract.ParseStep(v.Name); step.Variable() == v.Name {
				v.Name = step.Name
			}
			r.Variables = append(r.Variables, v.Label())
		}
	}
	return r, r.Path != "" || r.Launcher || len(r.Mounts)+len(r.Variables)+len(r.Volumes) > 0
}

func providerOf(p registry.Provider) providers.Provider {
	public := providers.Provider{
		Type: p.Type, Order: p.Order, Builtin: p.Builtin,
		Image: p.Image, Command: p.Command, Args: p.Args, ImagePullPolicy: p.ImagePullPolicy, ImagePullSecrets: p.ImagePullSecrets,
		Resources: p.Resources, SecurityContext: p.SecurityContext,
		Env: p.Env, AppParameters: p.AppParameters, Annotations: valuesOf(p.Annotations), Labels: valuesOf(p.Labels),
		Refresh: p.Refresh, RefreshIsDefault: p.RefreshIsDefault, OnChange: onChangeOf(p.OnChange),
		StartInOutage: p.StartInOutage, Token: p.Token, CA: p.CA, CAPEM: p.CAPEM, ClientCertificate: p.ClientCertificate,
		NoAPIToken: p.NoAPIToken, SecretPrefix: p.SecretPrefix, Locked: p.Locked, Context: p.Context,
	}
	for _, m := range p.Mounts {
		public.Mounts = append(public.Mounts, providers.Mount(m))
	}
	return public
}

func valuesOf(values []spec.Value) (public []providers.Value) {
	for _, v := range values {
		public = append(public, providers.Value{Name: v.Name, Text: v.Text})
	}
	return public
}

func onChangeOf(c *contract.OnChange) *providers.OnChange {
	if c == nil {
		return nil
	}
	return &providers.OnChange{Signal: c.Signal, Process: c.Process, Auto: c.Auto, Restart: c.Restart, Within: c.Within}
}
