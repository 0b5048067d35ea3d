// Package docs tests the examples and links in the README, the changelog and docs/. Commands that need
// a cluster, and policies that need a store's login, are run by the tests of their subject.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

const root = "../../.."

func read(name string) string { return string(kit.Must(os.ReadFile(filepath.Join(root, name)))) }

func pages() []string {
	glob := func(pattern string) []string { return kit.Must(fs.Glob(os.DirFS(root), pattern)) }
	return slices.Concat(glob("docs/*.md"), glob("docs/*/*.md"), []string{"README.md", "CHANGELOG.md", "SECURITY.md"})
}

// A block is a fenced example. Its place is a page and a line.
type block struct{ place, language, text string }

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

func blocksOf(page string) (all []block) {
	text := read(page)
	for _, m := range fence.FindAllStringSubmatchIndex(text, -1) {
		place := fmt.Sprintf("%s:%d", page, 1+strings.Count(text[:m[0]], "\n"))
		all = append(all, block{place, text[m[2]:m[3]], text[m[4]:m[5]]})
	}
	return all
}

// blocks yields the place and text of each block in a language.
func blocks(language string) func(func(place, text string) bool) {
	return func(yield func(string, string) bool) {
		for _, page := range pages() {
			for _, b := range blocksOf(page) {
				if b.language == language && !yield(b.place, b.text) {
					return
				}
			}
		}
	}
}

// listedFor returns the pages in one row of the README's table.
func listedFor(t *testing.T, readers string) (listed []string) {
	t.Helper()
	_, row, _ := strings.Cut(read("README.md"), "\n| "+readers+" |")
	row, _, _ = strings.Cut(row, "\n")
	for _, m := range link.FindAllStringSubmatch(row, -1) {
		listed = append(listed, m[1])
	}
	if len(listed) == 0 {
		t.Fatalf("the README lists no pages for %q", readers)
	}
	return listed
}

func TestTaskPagesStartWithATestedExample(t *testing.T) {
	runOnACluster := []string{"docs/tutorial.md", "docs/charts.md", "docs/troubleshooting.md", "docs/provider-images.md"}
	for _, page := range append(listedFor(t, "App developers"), listedFor(t, "Setting up a store")...) {
		if opening, _, found := strings.Cut(read(page), "```"); !found || strings.Contains(opening, "\n|") {
			t.Errorf("%s does not start with an example", page)
			continue
		}
		first := blocksOf(page)[0]
		admitted := first.language == "yaml" &&
			(isManifest.MatchString(first.text) || isRegistry.MatchString(first.text) || isChartValues.MatchString(first.text))
		run := first.language == "console" && isOffline(first.text)
		if !admitted && !run && !slices.Contains(runOnACluster, page) {
			t.Errorf("%s: no test runs or admits this example", first.place)
		}
	}
}

func TestAppDevelopersPagesTakeUnderHalfAnHour(t *testing.T) {
	const wordsAMinute = 235
	words := len(strings.Fields(read("README.md")))
	for _, page := range listedFor(t, "App developers") {
		words += len(strings.Fields(read(page)))
	}
	if words > 30*wordsAMinute {
		t.Errorf("they have %d words; move corner cases to docs/reference", words)
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9_ -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		if page != "README.md" && !strings.Contains(read("README.md"), "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, m := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(target), -1), func(h []string) bool {
				return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s: %s has no heading %s", page, target, m[2])
			}
		}
	}
}
