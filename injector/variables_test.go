package injector_test

import (
	"strings"
	"testing"

	"github.com/latchkey-k8s/latchkey/injector"
)

func withEnv(list string) pairs { return pairs{"latchkey/secrets": "alpha", "latchkey/env": list} }

// sources lists a container's variables, each with its key in the env file or Secret.
func (o outcome) sources(container string) string {
	var found []string
	for _, v := range o.container(container).Env {
		switch {
		case v.ValueFrom == nil:
			found = append(found, v.Name)
		case v.ValueFrom.FileKeyRef != nil:
			found = append(found, v.Name+"<"+strings.TrimPrefix(v.ValueFrom.FileKeyRef.Key, "LATCHKEY_"))
		default:
			found = append(found, v.Name+"<"+v.ValueFrom.SecretKeyRef.Name+"/"+v.ValueFrom.SecretKeyRef.Key)
		}
	}
	return strings.Join(found, " ")
}

func TestVariablesComeFromAFile(t *testing.T) {
	o := scene{
		pod:         "{metadata: {labels: {app: app}}, spec: {initContainers: [{name: migrate}], containers: [{name: app, env: [{name: URL, value: $(PW)}]}, {name: other}]}}",
		annotations: pairs{"latchkey/secrets": "fresh: {refresh: 1m}", "latchkey/env": " PW = db/password,\nKEY=a$(b), migrate : PW=db/password,"},
		request:     injector.Request{EnvFormat: injector.EnvPlain},
	}.admit(t)
	equal(t, "order", o.initNames(), "latchkey-fresh latchkey-deliver latchkey-env-check latchkey-deliver-refresh latchkey-fresh-refresh migrate")
	equal(t, "variables", []string{o.sources("app"), o.sources("migrate"), o.sources("other")}, []string{"PW<VALUE_0 KEY<VALUE_1 URL", "PW<VALUE_0", ""})
	equal(t, "the env file", o.env("latchkey-env-check")["LATCHKEY_DELIVERY"], `{"envFile":{"format":"plain","files":["db/password","a$$(b)"]}}`)
	mentions(t, []string{o.sources("latchkey-env-check")}, "LATCHKEY_CANARY<CANARY LATCHKEY_VALUE_0<VALUE_0 LATCHKEY_VALUE_1<VALUE_1")
	mentions(t, o.Warnings, "feature gate EnvFiles", "variables keep the values")
	equal(t, "readers", o.readers(), "app")
}

func TestVariablesSkipWhatStartsEarlier(t *testing.T) {
	annotations := withEnv("A=a")
	annotations["latchkey/containers"], annotations["latchkey/after"] = "*", "proxy"
	o := scene{pod: crowded, annotations: annotations}.admit(t)
	equal(t, "variables", []string{o.sources("proxy"), o.sources("migrate")}, []string{"", "A<VALUE_0"})
	annotations["latchkey/env"] = "proxy:A=a"
	scene{pod: crowded, annotations: annotations}.deny(t, `"proxy" starts before`)
}

func TestVariablesComeFromTheNativeSecret(t *testing.T) {
	s := scene{annotations: pairs{"latchkey/inject": "enabled", "latchkey/env": "PW=password"}, request: injector.Request{EnvFormat: injector.EnvNone}}
	o := s.admit(t)
	equal(t, "variables", o.sources("app")+o.initNames(), "PW<web/password")
	s.annotations["latchkey/env"] = "PW=db/password"
	s.deny(t, "PW must name a key of the native Secret")
}

func TestBadVariablesAreDenied(t *testing.T) {
	for list, want := range (pairs{
		"A":                         "entry 1 must be VAR=file",
		"A=a, :B=b":                 "entry 2 must be VAR=file",
		"1A=a":                      "entry 1 must name a variable",
		"A=":                        "A must name a file",
		"A=../x":                    "A must name a file",
		"A=/etc/passwd":             "A must name a file",
		"A*=a":                      "entry 1 must end in \"*\" on both sides",
		"A=db/*":                    "entry 1 must end in \"*\" on both sides",
		"*=/*":                      "* must name a file",
		"A=a, app:A=b":              `A gets two files in container "app"`,
		"ap:A=a":                    `no container "ap"; did you mean "app"?`,
		"SET=a":                     `container "app" already sets SET`,
		strings.Repeat("A=a,", 257): "at most 256 entries",
	}) {
		scene{annotations: withEnv(list), pod: "spec: {containers: [{name: app, env: [{name: SET, value: x}]}]}"}.deny(t, "annotation latchkey/env: ", want)
	}
	scene{annotations: withEnv("A=a"), request: injector.Request{EnvFormat: injector.EnvNone}}.deny(t, "before Kubernetes 1.34", "latchkey/command")
}

func TestALeaseIsRenewedWhileALaterProviderRuns(t *testing.T) {
	o := scene{annotations: pairs{"latchkey/secrets": "{fresh: {refresh: 1m}, sized: }", "latchkey/env": "A=a"}}.admit(t)
	equal(t, "order", o.initNames(), "latchkey-fresh latchkey-fresh-refresh latchkey-sized latchkey-deliver latchkey-env-check latchkey-deliver-refresh")
}

func FuzzEnvAnnotation(f *testing.F) {
	for _, seed := range []string{"A=a", "first:A=db/x, B=y\nmigrate:C=z", "A=a,A=a", ":=,", "A=$(x)", "A=a=b:c", "DB_*=db/*, F=f?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		s := scene{pod: crowded, annotations: withEnv(list)}
		if plan, _ := s.decide(t, s.json()); plan.Result == injector.Denied {
			mentions(t, plan.Problems, "latchkey/")
			return
		}
		o, given := s.admit(t), 0
		for _, c := range []string{"proxy", "migrate", "first", "second"} {
			given += len(o.container(c).Env)
		}
		if (given > 0) != strings.Contains(list, "=") {
			t.Fatalf("%q gave %d variables", list, given)
		}
	})
}
