package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/latchkey-k8s/latchkey/internal/pack"
)

const chartDir = "manifests/chart"

// checkedCommit describes HEAD, unless it must not be released as this version.
func checkedCommit(ctx context.Context, version string) (build pack.Build, err error) {
	changes, err := run(ctx, "git", "status", "--porcelain", "--untracked-files=normal")
	if err != nil {
		return build, err
	}
	if changes != "" {
		return build, fmt.Errorf("a release is built from a commit; commit or remove these changes:\n%s", changes)
	}
	if err := checkChartVersion(version); err != nil {
		return build, err
	}
	head, err := run(ctx, "git", "log", "-1", "--no-show-signature", "--format=%H %ct")
	if err != nil {
		return build, err
	}
	commit, date, _ := strings.Cut(head, " ")
	seconds, err := strconv.ParseInt(date, 10, 64)
	if err != nil {
		return build, err
	}
	// This fails where there is no such tag, which is allowed.
	if tagged, err := run(ctx, "git", "rev-parse", "--verify", "refs/tags/v"+version+"^{commit}"); err == nil && tagged != commit {
		return build, fmt.Errorf("the tag v%s is at another commit; check it out, or raise the version in %s/Chart.yaml", version, chartDir)
	}
	return pack.Build{Version: version, Commit: commit, Time: time.Unix(seconds, 0)}, nil
}

func checkChartVersion(version string) error {
	const file = chartDir + "/Chart.yaml"
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var chart struct{ Version, AppVersion string }
	if err := yaml.Unmarshal(text, &chart); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if chart.Version != version || chart.AppVersion != version {
		return fmt.Errorf("VERSION is %s, but %s has version %s and appVersion %s; make all three the same",
			version, file, chart.Version, chart.AppVersion)
	}
	return nil
}

// export unpacks a commit under work, so that no file that git ignores gets into a release.
func export(ctx context.Context, commit, work string) (source string, err error) {
	source, archive := filepath.Join(work, "source"), filepath.Join(work, "source.tar")
	if _, err := run(ctx, "git", "-c", "core.autocrlf=false", "archive", "--prefix=source/", "--output", archive, commit); err != nil {
		return "", err
	}
	_, err = run(ctx, "tar", "-xf", archive, "-C", work)
	return source, err
}
