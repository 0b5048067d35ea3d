package pod

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// The containers that Latchkey adds beside providers.
const (
	DeliverContainer = contract.Prefix + "deliver"
	DeliverSidecar   = DeliverContainer + "-refresh"
	EnvChecker       = contract.Prefix + "env-check"
)

// The volumes of which a pod has at most one each.
const (
	SharedVolume     = contract.Prefix + "secrets"
	AppConfigVolume  = contract.Prefix + "app-config"
	InitConfigVolume = contract.Prefix + "init-config"
	NoTokenVolume    = contract.Prefix + "no-token"
	APITokenVolume   = contract.Prefix + "api-token"
	LaunchVolume     = contract.Prefix + "launch"
	EnvVolume        = contract.Prefix + "env"
	NamedVolume      = contract.Prefix + "named"
	// SpareNativeVolume stands in where the pod uses FIAAS's name for a volume of its own.
	SpareNativeVolume = contract.Prefix + "native"
)

// InitName names the init container of a type.
func InitName(secretsType string) string { return labelName(contract.Prefix, secretsType, "") }

// SidecarName names the sidecar of a type.
func SidecarName(secretsType string) string {
	return labelName(contract.Prefix, secretsType, "-refresh")
}

// VolumeName names the volume of one purpose, such as "tmp", for a type or an object.
func VolumeName(purpose, name string) string { return labelName(contract.Prefix+purpose+"-", name, "") }

const typeVolume = "type"

// TypeVolumeName names the secrets volume of a type that has one to itself.
func TypeVolumeName(secretsType string) string { return VolumeName(typeVolume, secretsType) }

// IsTypeVolumeName reports whether TypeVolumeName made a name.
func IsTypeVolumeName(name string) bool { return strings.HasPrefix(name, contract.Prefix+typeVolume) }

// NativeVolumeName is FIAAS's name for the volume of an app's native Secret.
func NativeVolumeName(app string) string { return labelName("", app, "-secret") }

// IsObjectName reports whether a Secret or a ConfigMap can have this name.
func IsObjectName(name string) bool { return len(content.IsDNS1123Subdomain(name)) == 0 }

// labelName joins its parts into a name for a container or volume. Where that needs a change, a
// hash keeps different names apart.
func labelName(prefix, name, suffix string) string {
	if whole := prefix + name + suffix; len(content.IsDNS1123Label(whole)) == 0 {
		return whole
	}
	sum := sha256.Sum256([]byte(name))
	tail := "-" + hex.EncodeToString(sum[:4]) + suffix
	head := prefix + strings.Map(func(r rune) rune {
		if (r < 'a' || r > 'z') && (r < '0' || r > '9') {
			return '-'
		}
		return r
	}, strings.ToLower(name))
	return strings.TrimRight(head[:min(len(head), content.DNS1123LabelMaxLength-len(tail))], "-") + tail
}
