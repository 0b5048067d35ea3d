//go:build e2e

package cluster

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/test/e2e/harness"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

// shortLease cannot be renewed, so an app keeps a working login only while its sidecar runs. On a busy node such a
// lease may end before its successor arrives, so these tests ask for new users, and not for no failure.
const shortLease = 6 * time.Second

// awaitNewUsers waits until each pod has logged in as two more users. One could have been on its way already.
func (l *loginLog) awaitNewUsers(t *testing.T, pods ...string) {
	t.Helper()
	before := map[string]int{}
	for _, pod := range pods {
		before[pod] = len(l.distinctUsers(pod))
	}
	kit.Eventually(t, "logins as new users", func() error {
		stuck := slices.DeleteFunc(slices.Clone(pods), func(pod string) bool { return len(l.distinctUsers(pod)) >= before[pod]+2 })
		if len(stuck) == 0 {
			return nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		return fmt.Errorf("%v have had fewer than two; %d of %d logins failed", stuck, len(l.failed), l.total)
	})
}

func TestCredentialsStayAliveWhileAnAppDrains(t *testing.T) {
	t.Parallel()
	v, ns, logins := vaultServer(t), leaseNamespace(t), collectLogins(t)
	v.MountDatabase(t, ns.Name, postgresServer(t), "orders", shortLease, shortLease)
	v.MountShare(t, "share-"+ns.Name)
	vaultRole(t, ns.Name, ns.Name, "default",
		`path "`+ns.Name+`/*" { capabilities = ["read"] }`+"\n"+v.SharePolicy(t, "share-"+ns.Name, "kubernetes", ns.Name))
	const (
		grace    = "terminationGracePeriodSeconds: 60,"
		drains   = "lifecycle: {preStop: {sleep: {seconds: 60}}},"
		template = `template: {parameters: {FILE_A: login, TEMPLATE_A: '{{ file "db/username" }}:{{ file "db/password" }}'}}`
		idle     = "{name: app, image: " + harness.Busybox + ", " + drains + " command: [sleep, inf]}"
	)
	secrets := func(vault, more string) string {
		return fmt.Sprintf("latchkey/secrets: %q", "vault: {parameters: {"+vault+"}}\n"+more)
	}
	database := "SECRETS: db=" + ns.Name + "/creds/orders"
	v.Write(t, "auth/kubernetes/role/"+ns.Name+"-agent", teststores.Data{
		"bound_service_account_names": "default", "bound_service_account_namespaces": ns.Name,
	})
	ns.Apply(podOf("own", secrets(database, ""), grace, logins.container(t, drains, "")) +
		podOf("shared", secrets(database+", SHARE: share-"+ns.Name, ""), grace, logins.container(t, drains, "")) +
		podOf("rendered", secrets(database, template), grace, logins.container(t, drains, secretsDir+"/login")) +
		podOf("token", secrets("TOKEN: plain, TOKEN_TTL: 3s", ""), grace, idle))
	agentApply(ns, podOf("proxy", ` V/agent-inject: "true", V/role: NS-agent, V/agent-cache-enable: "true"`, grace, idle))
	for _, pod := range []string{"own", "shared", "rendered", "token", "proxy"} {
		ns.WaitReady(pod)
	}

	ns.Kubectl("delete", "pods", "--all", "--wait=false")
	logins.awaitNewUsers(t, "own", "shared", "rendered")
	// That took longer than the token lives.
	const lookUp = `wget -qO /dev/null %s %s/v1/auth/token/lookup-self && printf alive`
	awaitOutput(t, ns, "token", "app", fmt.Sprintf(lookUp, `--header "X-Vault-Token: $(cat `+secretsDir+`/vault-token)"`, v.Addr), "alive")
	awaitOutput(t, ns, "proxy", "app", fmt.Sprintf(lookUp, "", "http://127.0.0.1:8200"), "alive")
}

// The kubelet starts a pod's containers one after another, so a slow image or a busy node holds up all that follow.
func TestALeaseStaysAliveWhileALaterContainerCannotStart(t *testing.T) {
	t.Parallel()
	ns, logins := leaseNamespace(t), collectLogins(t)
	vaultServer(t).MountDatabase(t, ns.Name, postgresServer(t), "orders", shortLease, shortLease)
	silent := kit.Must(net.Listen("tcp", harness.NodeIP+":0"))
	defer silent.Close()
	// containerd waits 10 s for each image, and together they outlast the test's patience.
	containers := []string{logins.container(t, "", "")}
	for i := range kit.Patience/(10*time.Second) + 1 {
		containers = append(containers, fmt.Sprintf("{name: slow%d, image: '%s/slow:%[1]d'}", i, silent.Addr()))
	}
	ns.Apply(podOf("app", `latchkey/secrets: "vault: {parameters: {SECRETS: db=`+ns.Name+`/creds/orders}}"`, "", containers...))
	logins.awaitNewUsers(t, "app")
}
