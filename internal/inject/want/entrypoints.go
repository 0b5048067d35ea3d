package want

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// ImageQuery and Image are explained in the package injector.
type (
	ImageQuery struct {
		Name             string
		PullAlways       bool
		OS, Architecture string
	}
	Image struct{ Entrypoint, Cmd []string }
)

// maxImages bounds the look-ups of one pod.
const maxImages = 16

// NeedsLauncher reports whether the kubelet's env file cannot serve a container.
func (q *Request) NeedsLauncher(app *App) bool {
	return q.EnvFormat == EnvNone || slices.ContainsFunc(app.Variables, func(v Variable) bool { return v.All || v.Optional })
}

// findEntrypoints notes what the launcher would run in each container: its command, latchkey/command, or its image's entrypoint.
func findEntrypoints(r *finding.Report, in Input, q *Request) {
	if q.From != FromProviders {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(q.Commands)) {
		if name != "" {
			exists(r, in.Pod, contract.AnnotationCommand, name)
		}
	}
	var unknown []*App
	for i := range q.Apps {
		app := &q.Apps[i]
		if app.Entrypoint = app.Command; len(app.Entrypoint) == 0 {
			app.Entrypoint = q.Commands[app.Name]
		}
		if len(app.Entrypoint) == 0 && app.Container == q.Main {
			app.Entrypoint = q.Commands[""]
		}
		app.HasEntrypoint = len(app.Entrypoint) > 0
		if !app.HasEntrypoint && len(app.Variables) > 0 && (q.NeedsLauncher(app) || app.EnvBy != ByKubelet) {
			unknown = append(unknown, app)
		}
	}
	if in.Image != nil {
		askImages(in, unknown)
	}
}

// askImages makes its look-ups side by side, since all must end within the admission's timeout.
func askImages(in Input, apps []*App) {
	users := map[ImageQuery][]*App{}
	for _, app := range apps {
		query := ImageQuery{app.Image, pullsAlways(app.Container), in.Pod.NodeSelector.OS, in.Pod.NodeSelector.Architecture}
		if len(users) == maxImages && users[query] == nil {
			app.ImageError = fmt.Errorf("a pod may have %d images looked up; set %s for the others", maxImages, contract.AnnotationCommand)
			continue
		}
		users[query] = append(users[query], app)
	}
	var lookups sync.WaitGroup
	for query, apps := range users {
		lookups.Go(func() {
			image, err := in.Image(query)
			for _, app := range apps {
				if app.ImageError = err; err == nil {
					app.runImage(image)
				}
			}
		})
	}
	lookups.Wait()
}

// pullsAlways applies the API server's default, which a manifest lacks.
func pullsAlways(c *pod.Container) bool {
	untagged := !strings.ContainsAny(path.Base(c.Image), ":@")
	return c.PullPolicy == corev1.PullAlways || c.PullPolicy == "" && (untagged || strings.HasSuffix(c.Image, ":latest"))
}

// runImage follows the container runtime: args take the place of the image's Cmd. The kubelet expands nothing in an
// image's own words, so they are escaped.
func (a *App) runImage(image Image) {
	words := image.Entrypoint
	if slices.Equal(words, []string{""}) { // how a Dockerfile clears its base image's entrypoint
		words = nil
	}
	if len(a.Args) == 0 {
		words = slices.Concat(words, image.Cmd)
	}
	for _, word := range words {
		a.Entrypoint = append(a.Entrypoint, varref.Escape(word))
	}
	if a.HasEntrypoint = len(words)+len(a.Args) > 0; !a.HasEntrypoint {
		a.ImageError = errors.New("the image has neither an Entrypoint nor a Cmd; give the container a `command`")
	}
}
