package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/spec"
)

// Provider is a registry's entry joined with one app's request: all that its container is made of.
// What it points to is shared, and must not be changed.
type Provider struct {
	Type  string
	Order int

	// Builtin is the built-in that the container runs. It is empty unless the image, the command and
	// the arguments are the built-in's own.
	Builtin string
	// Files is what the parameters show that the container writes.
	Files builtin.Files

	Image            string
	Command, Args    []string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	Resources        *corev1.ResourceRequirements
	SecurityContext  *corev1.SecurityContext

	// Env holds the parameters, each after the variables that it refers to.
	Env []corev1.EnvVar
	// AppParameters names those of them that the app gave.
	AppParameters []string
	// SecretPrefix starts the source of each Secret named latchkey--TYPE--NAME. HasNames is set if the pod has one.
	SecretPrefix string
	HasNames     bool
	// Annotations go on the pod.
	Annotations []spec.Value
	// Labels go on the pod. Like an annotation, a value may hold $(K8S_DEPLOYMENT) and $(K8S_NAMESPACE).
	Labels []spec.Value
	// Refresh is 0 for no sidecar.
	Refresh time.Duration
	// RefreshIsDefault means that the registry, and not the app, chose that interval.
	RefreshIsDefault bool
	// Renews means that the app may hold something that ends unless the sidecar runs, such as a lease. The pod's
	// sidecars must then start before the app, and stop after it.
	Renews bool
	// OnChange is what the sidecar does when the files change, if anything.
	OnChange          *contract.OnChange
	OnChangeIsDefault bool
	// StartInOutage is how old a copy may be from which the pod starts while the store is down, or 0.
	StartInOutage time.Duration

	Token *corev1.ServiceAccountTokenProjection
	CA    string // a ConfigMap
	CAPEM string // certificates, in place of CA
	// ClientCertificate is a Secret with tls.crt and tls.key.
	ClientCertificate string
	Mounts            []Mount
	NoAPIToken        bool
	// Locked means that nothing in the namespace may add to the container's environment.
	Locked bool
	// Context asks for SECRETS_DIR and LATCHKEY_TYPE.
	Context bool
}

// Mount is a Secret or ConfigMap that a parameter names.
type Mount struct {
	Parameter, Name string
	Secret          bool
}

// Registered returns the requests whose types are registered, and reports the others.
func (r *Registry) Registered(requests []spec.Type, report *problem.Report) (known []spec.Type) {
	for _, request := range requests {
		if r.Has(request.Name) {
			known = append(known, request)
		} else {
			r.reportUnknown(request, report)
		}
	}
	return known
}

// Bind joins a request with its type's entry. It reports false if the type is not registered.
// What is wrong goes to report; the Provider is fit to run only if that gained no problem.
func (r *Registry) Bind(request spec.Type, report *problem.Report) (Provider, bool) {
	e := r.find(request.Name)
	if e == nil {
		r.reportUnknown(request, report)
		return Provider{}, false
	}
	p := e.Provider
	r.bindLifetime(&p, e, request, report)
	for _, annotation := range request.Annotations {
		if e.breaksLock(e.annotations, annotation) {
			report.Problems.Add(annotation.At, "annotation %s of type %q is locked by the registry; remove it", annotation.Name, e.Type)
		}
	}
	p.Annotations = override(e.annotations, request.Annotations)

	own := e.admit(request, report)
	for _, parameter := range own {
		p.AppParameters = append(p.AppParameters, parameter.Name)
	}
	p.HasNames = len(request.Names) > 0
	before := len(report.Problems)
	parameters := e.withNames(request, override(e.defaultsFor(request), own), report)
	if len(report.Problems) > before {
		return p, true // without its names, the checks below would only add false problems
	}
	e.checkParameters(request, p.Refresh > 0, parameters, report)
	p.Mounts = e.mountsOf(parameters, report)
	p.Env = e.environment(parameters, report)
	checkSize(p.Env, parameters, report)
	if e.audience != nil {
		if audience := e.audience(valuesOf(parameters)); audience != "" {
			p.Token = newToken(audience)
		}
	}
	// Nothing is known of what another image's sidecar does.
	p.Renews = p.Refresh > 0 && (p.Builtin == "" || builtin.Find(p.Builtin).Renews(valuesOf(parameters)))
	if p.Builtin != "" {
		p.Files = builtin.Find(p.Builtin).Files(valuesOf(parameters), p.Locked)
	}
	return p, true
}

// changesAddress reports whether an app's parameter replaces an address, a CA or an authority that the entry gives,
// or adds one that could lead round the store's address.
func (e *entry) changesAddress(p spec.Value) bool {
	if e.definition == nil || !builtin.IsAddress(p.Name) || matches(e.unlocked, p.Name) {
		return false
	}
	if i := indexOf(e.parameters, p.Name); i >= 0 && e.parameters[i].Text != "" {
		return strings.TrimRight(e.parameters[i].Text, "/") != strings.TrimRight(p.Text, "/")
	}
	return p.Text != "" && (e.pinsStore() || builtin.IsCA(p.Name) && (e.CA != "" || e.CAPEM != ""))
}

// pinsStore reports whether the entry gives the store's address, and lets no app change it.
func (e *entry) pinsStore() bool {
	return slices.ContainsFunc(e.parameters, func(p spec.Value) bool {
		return builtin.IsStoreAddress(p.Name) && p.Text != "" && !matches(e.unlocked, p.Name)
	})
}

func (r *Registry) reportUnknown(request spec.Type, report *problem.Report) {
	if r.settings.SkipUnknown {
		report.Warnings.Add(request.At, "skipping the unknown secrets type %q%s", request.Name, r.hintFor(request.Name))
	} else {
		report.Problems.Add(request.At, "%s", r.WhyUnknown(request.Name))
	}
}

// WhyUnknown is the message for a type that the registry lacks.
func (r *Registry) WhyUnknown(secretsType string) string {
	known := "the registry has no types, or none was given with --config"
	if types := r.Types(); len(types) > 0 {
		known = "registered types: " + problem.Join(types)
	}
	return fmt.Sprintf("unknown secrets type %q%s\n%s", secretsType, r.hintFor(secretsType), known)
}

func (r *Registry) hintFor(unknown string) string {
	if nearest := problem.Nearest(unknown, r.Types()); nearest != "" {
		return "; did you mean \"" + nearest + "\"?"
	}
	if isBuiltin(unknown) {
		return "; it is built in, but the registry must list it"
	}
	return ""
}

// breaksLock lets an app repeat a locked value, so that locking it later breaks nobody who agreed.
func (e *entry) breaksLock(current []spec.Value, value spec.Value) bool {
	i := indexOf(current, value.Name)
	return matches(e.locked, value.Name) && (i < 0 || current[i].Text != value.Text)
}

// admit returns the parameters that an app may set.
func (e *entry) admit(request spec.Type, report *problem.Report) []spec.Value {
	admitted := make([]spec.Value, 0, len(request.Parameters))
	for _, p := range request.Parameters {
		switch {
		case strings.HasPrefix(p.Name, "K8S_"), e.Context && p.Name == contract.EnvSecretsDir:
			report.Warnings.Add(p.At, "parameter %s is ignored, since an app cannot set it", p.Name)
		case e.breaksLock(e.parameters, p):
			report.Problems.Add(p.At, "parameter %s of type %q is locked by the registry; remove it", p.Name, e.Type)
		case !e.accepts(p.Name):
			open := slices.DeleteFunc(e.knownNames(), func(name string) bool { return matches(e.locked, name) })
			report.Problems.Add(p.At, "type %q has no parameter %q; %s", e.Type, p.Name, problem.Suggest(p.Name, open))
		case e.changesAddress(p) && !slices.Contains(request.Unlocked, p.Name):
			report.Problems.Add(p.At, "parameter %s of type %q is the registry's to set, since it decides where the pod's token goes; "+
				"remove it, or ask for `unlocked: [%[1]s]` in the registry's entry", p.Name, e.Type)
		default:
			if _, rest, found := strings.Cut(p.Text, "{{"); found && strings.Contains(rest, "}}") && !matches(e.verbatim, p.Name) {
				report.Warnings.Add(p.At, "parameter %s holds a {{ placeholder }}, which is passed on unfilled", p.Name)
			}
			admitted = append(admitted, p)
		}
	}
	return admitted
}

func (e *entry) checkParameters(request spec.Type, refreshes bool, parameters []spec.Value, report *problem.Report) {
	for _, name := range e.required {
		if name == "SECRETS" && indexOf(parameters, agent.Parameter) >= 0 {
			continue // Vault Agent's templates name the secrets
		}
		if i := indexOf(parameters, name); i < 0 || parameters[i].Text == "" {
			report.Problems.Add(request.At, "type %q needs the parameter %s; set it under `parameters`", e.Type, name)
		}
	}
	if e.definition == nil {
		return
	}
	values := valuesOf(parameters)
	if e.definition.Grammar != nil && !matches(e.verbatim, "TEMPLATE_") {
		// This image only borrows a store's rules with `check`, and may have its own use for these names.
		maps.DeleteFunc(values, func(name, _ string) bool { return builtin.IsTemplateParameter(name) })
	}
	problems, warnings := e.definition.Check(values, refreshes)
	for _, found := range problems {
		at := request.At
		if i := indexOf(parameters, found.Parameter); i >= 0 {
			at = parameters[i].At
		}
		report.Problems.Add(at, "type %q: %s %s", e.Type, found.Parameter, found.Message)
	}
	for _, warning := range warnings {
		report.Warnings.Add(request.At, "type %q: %s", e.Type, warning)
	}
}

// maxMounts bounds the volumes that one type adds.
const maxMounts = 64

func (e *entry) mountsOf(parameters []spec.Value, report *problem.Report) (mounts []Mount) {
	for _, mount := range e.mounts {
		i := indexOf(parameters, mount.Parameter)
		if i < 0 {
			continue
		}
		for _, mount.Name = range builtin.SplitList(parameters[i].Text) {
			if mount.Parameter == builtin.ParamTemplates && e.definition != nil {
				item, _ := builtin.ParseMounted(mount.Name) // the definition reports a bad one
				mount.Name = item.ConfigMap
			}
			switch {
			case slices.Contains(mounts, mount):
			case len(mounts) == maxMounts:
				report.Problems.Add(parameters[i].At, "type %q may mount at most %d objects", e.Type, maxMounts)
				return nil
			case len(validation.IsDNS1123Subdomain(mount.Name)) > 0:
				report.Problems.Add(parameters[i].At, "%s must list objects' names, separated by commas; a volume cannot use $(NAME)", mount.Parameter)
			default:
				mounts = append(mounts, mount)
			}
		}
	}
	return mounts
}

// ParameterNames leaves out the variables that describe the pod.
func (p Provider) ParameterNames() (names []string) {
	for _, v := range p.Env {
		if v.ValueFrom == nil {
			names = append(names, v.Name)
		}
	}
	return names
}
