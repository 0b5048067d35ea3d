package teststores

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// ImageRegistry is a running docker-registry, without TLS.
type ImageRegistry struct {
	Host    string // with its port
	process *process
	dir     string
}

// ImageRegistryOptions may all be empty.
type ImageRegistryOptions struct {
	Host, Port string
	// SameImagesAs is another registry, whose storage this one shares.
	SameImagesAs *ImageRegistry
	// Config is more of the registry's YAML, such as its auth or proxy.
	Config string
}

// StartImageRegistry returns once the registry answers.
func StartImageRegistry(opts ImageRegistryOptions) (r *ImageRegistry, err error) {
	r = &ImageRegistry{}
	if r.dir, err = os.MkdirTemp("", "image-registry"); err != nil {
		return nil, err
	}
	file := filepath.Join(r.dir, "config.yml")
	config := fmt.Sprintf("version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\nstorage: {filesystem: {rootdirectory: %q}}\n%s\n",
		cmp.Or(opts.SameImagesAs, r).dir, opts.Config)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	r.process, _, err = serve(func(port string) *exec.Cmd {
		r.Host = net.JoinHostPort(cmp.Or(opts.Host, Host()), cmp.Or(opts.Port, port))
		cmd := exec.Command("docker-registry", "serve", file)
		// It would read any inherited REGISTRY_* variable as a setting.
		cmd.Env = []string{"REGISTRY_HTTP_ADDR=" + r.Host, "AWS_EC2_METADATA_DISABLED=true"}
		return cmd
	}, func(string) error {
		response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + r.Host + "/v2/")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	return r, err
}

// Stop ends the registry and removes its images.
func (r *ImageRegistry) Stop() {
	r.process.stop(syscall.SIGKILL)
	_ = os.RemoveAll(r.dir)
}
