package want

import (
	"path"
	"slices"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// Meshes and charts often put a helper first. These lists hold the names of such containers and of
// their images, in lower case and with "-" for "_".
var (
	meshProxies = strings.Fields(`linkerd-proxy istio-proxy proxyv2 envoy envoy-sidecar kuma-sidecar kuma-dp
		consul-dataplane daprd queue-proxy aws-appmesh-envoy nginx-mesh-sidecar
		linkerd-init linkerd-network-validator istio-init istio-validation kuma-init`)
	otherHelpers = strings.Fields(`cloud-sql-proxy cloudsql-proxy gce-proxy alloydb-auth-proxy oauth2-proxy oauth-proxy
		kube-rbac-proxy aws-sigv4-proxy vault-agent argoexec gke-gcsfuse-sidecar
		reloader k8s-sidecar git-sync
		metrics exporter redis-exporter postgres-exporter mysqld-exporter mongodb-exporter nginx-exporter jmx-exporter
		statsd-exporter nginx-prometheus-exporter configmap-reload prometheus-config-reloader
		jaeger-agent otc-container otel-agent otel-collector opentelemetry-collector
		opentelemetry-collector-contrib aws-otel-collector aws-xray-daemon xray-daemon datadog-agent cloudwatch-agent telegraf
		fluent-bit fluentbit aws-for-fluent-bit fluentd filebeat metricbeat promtail vector log-shipper logrotate`)
	helperSuffixes = []string{"-exporter", "-reloader", "-reload"}
)

// mainContainer returns the app's own container. Where nothing tells several apart, it also returns their names.
func mainContainer(p *pod.Pod, d *Draft, named map[string]bool, dir string) (main *pod.Container, rivals []string) {
	app := d.App
	candidates := slices.DeleteFunc(slices.Clone(p.Apps), func(c *pod.Container) bool { return c.IsInit })
	isOther := func(c *pod.Container) bool {
		return !named[c.Name] && (len(named) > 0 || !slices.Contains(d.MainAmong, c.Name))
	}
	if chosen := slices.DeleteFunc(slices.Clone(candidates), isOther); len(chosen) > 0 {
		candidates = chosen
	}
	for _, matches := range []func(*pod.Container) bool{
		func(c *pod.Container) bool { return c.Name == p.Word("kubectl.kubernetes.io/default-container") },
		func(c *pod.Container) bool { return c.Name == app },
		func(c *pod.Container) bool { return len(named) == 0 && c.HasSecrets(app, dir) },
	} {
		if i := slices.IndexFunc(candidates, matches); i >= 0 {
			return candidates[i], nil
		}
	}
	likely := likelyApps(candidates, app)
	switch first := candidates[0]; {
	case len(likely) > 1:
		return likely[0], Names(likely)
	// An image whose name only ends like a helper's is too weak a sign against the first container.
	case first != likely[0] && !isHelper(first.Name) && !isWellKnown(imageName(first.Image)):
		return likely[0], []string{first.Name, likely[0].Name}
	}
	return likely[0], nil
}

// likelyApps returns the containers that may be the app, in their order. It passes over helpers,
// and mesh proxies before the rest, but never over all.
func likelyApps(containers []*pod.Container, app string) []*pod.Container {
	for _, isPassedOver := range []func(name string) bool{isHelper, isMeshProxy} {
		likely := slices.DeleteFunc(slices.Clone(containers), func(c *pod.Container) bool {
			names := []string{c.Name, imageName(c.Image)}
			return c.Name != "app" && c.Name != "main" && slices.ContainsFunc(names, func(name string) bool {
				// An exporter or a proxy may itself be the app, as "exporter" is in the app "billing-exporter".
				return isPassedOver(name) && !strings.Contains("-"+app+"-", "-"+name+"-")
			})
		})
		if len(likely) > 0 {
			return likely
		}
	}
	return containers
}

func isMeshProxy(name string) bool { return slices.Contains(meshProxies, name) }

func isWellKnown(name string) bool { return isMeshProxy(name) || slices.Contains(otherHelpers, name) }

func isHelper(name string) bool {
	return isWellKnown(name) || slices.ContainsFunc(helperSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// imageName returns "redis-exporter" for "example.com/tools/redis_exporter:1".
func imageName(image string) string {
	name, _, _ := strings.Cut(image, "@")
	name, _, _ = strings.Cut(path.Base(name), ":")
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

// Names returns the names of containers.
func Names(containers []*pod.Container) (names []string) {
	for _, c := range containers {
		names = append(names, c.Name)
	}
	return names
}
