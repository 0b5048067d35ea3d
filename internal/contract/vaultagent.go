package contract

// Annotations of the Vault Agent injector. The others are in the package vaultagent.
const (
	AgentDomain = "vault.hashicorp.com/"
	// AgentInjected is the value of agent-inject-status once either injector has served the pod.
	AgentInjected = "injected"
)

const (
	// Agent holds a mount of each of the app's volumes, by its name, in the containers that write them.
	Agent = own + "/agent"
	// Borrowed starts the path of such a mount if the app declares the volume itself.
	Borrowed = Agent + "/copy-"
	// EnvAgentDir stands in for Agent outside a pod.
	EnvAgentDir = "LATCHKEY_AGENT_DIR"
)
