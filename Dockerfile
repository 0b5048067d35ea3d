# For pipelines that build from a Dockerfile: --target latchkey (the webhook) and --target latchkey-fetch (what runs inside pods).
# `make images` and releases use internal/pack instead, where a test keeps the two alike.
ARG GO_IMAGE=docker.io/library/golang:1.26
ARG BASE=scratch

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS compiled
ARG TARGETARCH
ARG VERSION=devel
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN GOOS=linux GOARCH=$TARGETARCH hack/build /out ./cmd/latchkey ./cmd/latchkey-fetch ./cmd/latchkey-exec

FROM $BASE AS latchkey-fetch
ARG VERSION=devel
LABEL org.opencontainers.image.title=latchkey-fetch org.opencontainers.image.version=$VERSION
COPY --from=compiled /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=compiled /out/latchkey-fetch /out/latchkey-exec /
ENV GOMAXPROCS=1
USER 65532:65532
ENTRYPOINT ["/latchkey-fetch"]

FROM $BASE AS latchkey
ARG VERSION=devel
LABEL org.opencontainers.image.title=latchkey org.opencontainers.image.version=$VERSION
COPY --from=compiled /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=compiled /out/latchkey /
USER 65532:65532
ENTRYPOINT ["/latchkey"]
