package kit

import (
	"io/fs"
	"os"
	"strings"
)

// VisibleFiles returns the text of each file that an app sees in a secrets directory, by its name.
// A sidecar may be writing there, so it leaves out what it cannot read.
func VisibleFiles(secretsDir string) map[string]string {
	files, dir := map[string]string{}, os.DirFS(secretsDir)
	tops, _ := fs.ReadDir(dir, ".")
	for _, top := range tops { // WalkDir follows a link only at its root
		_ = fs.WalkDir(dir, top.Name(), func(name string, _ fs.DirEntry, _ error) error {
			if data, err := fs.ReadFile(dir, name); err == nil && !strings.Contains("/"+name, "/..") {
				files[name] = string(data)
			}
			return nil
		})
	}
	return files
}
