# For those who must build with Docker; `make image` needs none. From the top of the repository:
#   docker build -f deploy/image/Dockerfile --build-arg VERSION=VERSION -t IMAGE:TAG .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ ./cmd/watchproxy

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/watchproxy /usr/local/bin/
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["watchproxy"]
CMD ["serve"]
