package injector_test

import "testing"

func TestAModeThatShutsTheAppOutIsNamed(t *testing.T) {
	for _, c := range []struct{ mode, pod, app, other, want string }{
		{"0444", "", "", "", ""},
		{"0400", "", "", "", "securityContext.runAsUser"},
		{"0400", "fsGroup: 5", "", "", "securityContext.runAsUser"},
		{"0400", "runAsUser: 7", "", "", ""},
		{"0400", "", "runAsUser: 7", "runAsUser: 7", ""},
		{"0400", "", "runAsUser: 7", "runAsUser: 8", `container "other": type "vault" writes files of mode 0400`},
		{"0400", "", "runAsUser: 7", "runAsUser: 0", ""},
		{"0400", "", "runAsUser: 7", "runAsUser: 0, capabilities: {drop: [ALL]}", "use the mode 0440"},
		{"0440", "", "", "", "securityContext.fsGroup"},
		{"0440", "fsGroup: 5", "", "", ""},
		{"0440", "runAsGroup: 5", "", "", ""},
		{"0440", "supplementalGroups: [65532]", "", "", ""},
	} {
		s := scene{
			annotations: pairs{"latchkey/secrets": "vault: {parameters: {SECRETS: a/b, FILE_MODE: '" + c.mode + "'}}", "latchkey/containers": "*"},
			pod:         "spec: {securityContext: {" + c.pod + "}, containers: [{name: app, securityContext: {" + c.app + "}}, {name: other, securityContext: {" + c.other + "}}]}",
		}
		if c.want != "" && c.other != "" { // the pod states who the reader is
			s.deny(t, c.want, "cannot read")
			continue
		}
		o := s.admit(t)
		equal(t, c.mode+" "+c.pod+" "+c.other, len(o.Warnings) > 0, c.want != "")
		mentions(t, o.Warnings, c.want)
	}
}

func TestMountsThatBreakWhereVarRunIsALinkAreNamed(t *testing.T) {
	for _, c := range []struct{ source, mount, want string }{
		{"secret: {secretName: s}", "/run/secrets", "cannot start if the image links /var/run to /run"},
		{"emptyDir: {}", "/run, readOnly: true", "cannot start if the image links"},
		{"emptyDir: {}", "/var/run/secrets, readOnly: true", "cannot start unless it holds the directory"},
		{"configMap: {name: c}", "/var/run/secrets", ""},
		{"emptyDir: {}", "/run/secrets/fiaas", "hides the secrets"},
		{"secret: {secretName: s}", "/run/secrets/fiaas/key, subPath: key", "hides the secrets"},
		{"emptyDir: {}", "/run/secrets", ""},
		{"secret: {secretName: s}", "/run/secrets/other", ""},
	} {
		s := scene{annotations: wants("alpha"), pod: "spec: {volumes: [{name: v, " + c.source + "}], containers: [{name: app, volumeMounts: [{name: v, mountPath: " + c.mount + "}]}]}"}
		if c.want == "hides the secrets" {
			s.deny(t, c.want)
			continue
		}
		o := s.admit(t)
		equal(t, c.mount, len(o.Warnings) > 0, c.want != "")
		mentions(t, o.Warnings, c.want)
	}
}

func TestAnEntrysOwnUserWinsOverRunAsWithAWarning(t *testing.T) {
	o := scene{annotations: with("apart: {parameters: {SECRETS: a/b}}", "run-as", "1"), registry: defaultRegistry + "  apart: {use: vault, securityContext: {runAsUser: 5}}"}.admit(t)
	mentions(t, o.Warnings, `the registry runs type "apart" as user 5, who therefore owns its files`)
}
