package layout

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// An import rule cannot see a stage that learns of a subject without its package.
func TestTheStagesKnowNeitherVaultAgentNorAnEarlierPass(t *testing.T) {
	t.Parallel()
	for pattern, want := range map[string][]string{
		// The field of the status. The "vault-agent" among the names of well-known helper containers is only data.
		`Vault ?Agent|contract\.(Agent|Borrowed)|hashicorp`: {"want/status.go"},
		`(?i)reinject|(earlier|first|second) pass`:          nil,
		// The status is written, and is a known key. No stage reads it.
		`contract\.AnnotationStatus`: {"layout/podlevel.go", "want/spelling.go"},
	} {
		var found []string
		for _, stage := range []string{"pod", "want", "layout", "check", "patch", "finding"} {
			for _, name := range kit.Must(filepath.Glob(kit.Path("internal/inject/" + stage + "/*.go"))) {
				if !strings.HasSuffix(name, "_test.go") && regexp.MustCompile(pattern).Match(kit.Must(os.ReadFile(name))) {
					found = append(found, stage+"/"+filepath.Base(name))
				}
			}
		}
		if slices.Sort(found); !slices.Equal(found, want) {
			t.Errorf("%s is in %q, want %q; put that code in internal/vaultagent or internal/inject/reinject", pattern, found, want)
		}
	}
}
