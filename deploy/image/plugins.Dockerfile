# Adds the exec plugins of EKS and GKE to the image. That has no shell or Python, so
# they are static builds, and `aws eks get-token` won't do. Pin each REF to a tag or a commit.
#   docker build -f deploy/image/plugins.Dockerfile --build-arg BASE=IMAGE \
#     --build-arg EKS_REF=REF --build-arg GKE_REF=REF -t IMAGE-plugins deploy/image
ARG BASE

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH EKS_REF GKE_REF
ENV CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH GOTOOLCHAIN=auto
ADD https://github.com/kubernetes-sigs/aws-iam-authenticator.git#${EKS_REF} /eks
RUN go -C /eks build -trimpath -o /out/ ./cmd/aws-iam-authenticator
ADD https://github.com/kubernetes/cloud-provider-gcp.git#${GKE_REF} /gke
RUN go -C /gke build -trimpath -o /out/ ./cmd/gke-gcloud-auth-plugin

FROM ${BASE}
COPY --from=build /out/ /usr/local/bin/
