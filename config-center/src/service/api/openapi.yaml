openapi: 3.1.0
info:
  title: zabra configuration centre
  version: "1"
  description: |
    Once a token exists, every call but this description needs one. Requests from other origins
    are refused. Bodies are JSON, sent as `application/json`, and unknown fields are refused.

    In a file, `SECRET<<value>>` marks a secret. It comes back as `MASKED<<id>>`, and sending
    that mask back keeps the secret. Times are Unix milliseconds.
servers: [{url: /api/v1}]
security: [{bearer: []}, {basic: []}, {}]

paths:
  /whoami:
    get:
      operationId: whoami
      summary: The caller's token. 401 means that one is needed.
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema:
                type: object
                properties:
                  access_control: {type: boolean}
                  name: {type: [string, "null"]}
                  admin: {type: boolean}
                  grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
                  has_key: {type: boolean, description: Whether the service can seal secrets.}
        default: &failure {$ref: "#/components/responses/Failure"}
  /ping:
    get:
      operationId: ping
      summary: Whether a majority of the ensemble answers within two seconds. 503 if not.
      responses:
        "200": {description: "It does. `warning` is null, or says that the ensemble is filling up or full."}
        default: *failure
  /apps:
    get:
      operationId: listApps
      summary: Every app and environment that the caller may read.
      responses:
        "200":
          description: The apps, in order of name.
          content:
            application/json:
              schema:
                type: object
                properties:
                  apps:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        may_delete: {type: boolean}
                        environments: {type: array, items: {$ref: "#/components/schemas/Summary"}}
        default: *failure
  /search:
    get:
      operationId: search
      summary: Finds text, in any letter case, in names, dotted keys and the masked stable files.
      parameters: [{name: q, in: query, required: true, schema: {type: string}}]
      responses:
        "200":
          description: At most 200 hits. A hit on a name has no line.
          content:
            application/json:
              schema:
                type: object
                properties:
                  has_more: {type: boolean}
                  hits:
                    type: array
                    items:
                      type: object
                      properties:
                        app: {type: string}
                        env: {type: string}
                        file: {type: [string, "null"]}
                        line: {type: [integer, "null"]}
                        text: {type: [string, "null"]}
        default: *failure
  /apps/{app}/compare:
    get:
      operationId: compareEnvironments
      summary: How two environments' files differ, each laid over `default`.
      parameters:
        - &app {$ref: "#/components/parameters/app"}
        - {name: from, in: query, required: true, schema: {type: string}}
        - {name: to, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: The differences. `removed` means only in `from`, and `added` only in `to`.
          content:
            application/json:
              schema:
                type: object
                properties:
                  changes: &changes {type: array, items: {$ref: "#/components/schemas/FileDiff"}}
        default: *failure
  /apps/{app}:
    parameters: [*app]
    delete:
      operationId: deleteApp
      summary: Deletes every environment of the app. Takes `publish:APP/*`.
      parameters: &force
        - {name: force, in: query, schema: {type: boolean}, description: Also while instances read it.}
      responses: &deleted
        "200":
          description: The environments that are gone, each as `APP/ENV`.
          content:
            application/json:
              schema: {type: object, properties: {deleted: {type: array, items: {type: string}}}}
        default: *failure
  /apps/{app}/readers:
    parameters: [*app]
    get:
      operationId: listReadersOfApp
      summary: The instances that read any environment of the app.
      responses: &readers
        "200":
          description: Only `instances` is set.
          content: {application/json: {schema: {$ref: "#/components/schemas/Rollout"}}}
        default: *failure
  /apps/{app}/envs/{env}:
    parameters: &scope [*app, &env {$ref: "#/components/parameters/env"}]
    delete:
      operationId: deleteEnvironment
      summary: Deletes the environment and its history. Takes the right to publish.
      parameters: *force
      responses: *deleted
    get:
      operationId: getEnvironment
      parameters:
        - {name: sealed, in: query, schema: {type: boolean}, description: Secrets as stored. Takes `read`.}
      summary: The releases that are out, with their masked files. A new environment has none.
      responses:
        "200":
          description: The environment.
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Summary"
                  - type: object
                    properties:
                      files: &files {type: array, items: {$ref: "#/components/schemas/File"}}
                      canary_files: {oneOf: [*files, {type: "null"}]}
                      default_files: *files
        default: *failure
  /apps/{app}/envs/{env}/readers:
    parameters: *scope
    get:
      operationId: listReaders
      summary: The instances that would miss the environment.
      responses: *readers
  /apps/{app}/envs/{env}/preview:
    parameters: *scope
    post:
      operationId: preview
      summary: Checks a draft and compares it with the stable release. Takes `read`.
      requestBody: &draft
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Draft"}}}
      responses:
        "200":
          description: What publishing would do.
          content:
            application/json:
              schema:
                type: object
                properties:
                  base: {type: integer, description: The latest release.}
                  problems: &problems {type: array, items: {$ref: "#/components/schemas/Problem"}}
                  warnings: *problems
                  changes: *changes
        default: *failure
  /apps/{app}/envs/{env}/releases:
    parameters: *scope
    get:
      operationId: listReleases
      summary: The kept releases, newest first.
      responses:
        "200":
          description: The history.
          content:
            application/json:
              schema:
                type: object
                properties:
                  releases: &releases {type: array, items: &release {$ref: "#/components/schemas/Release"}}
        default: *failure
    post:
      operationId: publish
      summary: Releases a draft, to every instance or as a canary. It makes a new environment.
      requestBody: *draft
      responses: &made
        "200": {$ref: "#/components/responses/Published"}
        "201": {$ref: "#/components/responses/Published"}
        "202":
          description: The environment is protected, so the change waits for a second person.
          content:
            application/json:
              schema:
                type: object
                properties: {proposal: &proposal {$ref: "#/components/schemas/Proposal"}}
        default: *failure
  /apps/{app}/envs/{env}/releases/{number}:
    parameters: &numbered [*app, *env, {name: number, in: path, required: true, schema: {type: integer}}]
    get:
      operationId: getRelease
      summary: One kept release, with its masked files.
      responses:
        "200":
          description: The release.
          content:
            application/json:
              schema: {type: object, properties: {release: *release, files: *files}}
        default: *failure
  /apps/{app}/envs/{env}/diff:
    parameters: *scope
    get:
      operationId: diffReleases
      summary: How two releases differ. Release 0 has no files.
      parameters:
        - {name: from, in: query, schema: {type: integer}, description: By default the one before `to`.}
        - {name: to, in: query, schema: {type: integer}, description: By default the latest.}
      responses:
        "200":
          description: The differences.
          content:
            application/json:
              schema:
                type: object
                properties: {from: {type: integer}, to: {type: integer}, changes: *changes}
        default: *failure
  /apps/{app}/envs/{env}/rollback:
    parameters: *scope
    post:
      operationId: rollback
      summary: Releases the files of an earlier release again.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                to: {type: integer, description: By default the last stable release with other files.}
                comment: &comment {type: string, maxLength: 1024}
                base: &base
                  type: integer
                  description: Refused with `conflict` unless this is still the latest release, or 0 for none.
                request_id: &request
                  type: string
                  description: A request that is sent again with this gives the release that it made.
      responses: *made
  /apps/{app}/envs/{env}/canary/widen:
    parameters: *scope
    post:
      operationId: widenCanary
      summary: Adds instances to the canary's audience.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [canary]
              properties:
                canary: &audience {$ref: "#/components/schemas/Audience"}
                comment: *comment
                base: *base
                request_id: *request
      responses: *made
  /apps/{app}/envs/{env}/canary/promote:
    parameters: *scope
    post:
      operationId: promoteCanary
      summary: Releases the canary's files to every instance.
      requestBody: &ending
        required: true
        content:
          application/json:
            schema: {type: object, properties: {comment: *comment, base: *base, request_id: *request}}
      responses: *made
  /apps/{app}/envs/{env}/canary/abort:
    parameters: *scope
    post:
      operationId: abortCanary
      summary: Releases the stable files to every instance.
      requestBody: *ending
      responses: *made
  /apps/{app}/envs/{env}/protection:
    parameters: *scope
    post:
      operationId: setProtection
      summary: Protects the environment, or ends that. For admins.
      requestBody:
        required: true
        content: &protection
          application/json:
            schema: {type: object, required: [is_protected], properties: {is_protected: {type: boolean}}}
      responses:
        "200": {description: It stays protected if it lies beneath one that is., content: *protection}
        default: *failure
  /apps/{app}/envs/{env}/proposals:
    parameters: *scope
    get:
      operationId: listProposals
      summary: The open proposals, oldest first.
      responses:
        "200":
          description: The proposals.
          content:
            application/json:
              schema: {type: object, properties: {proposals: {type: array, items: *proposal}}}
        default: *failure
  /apps/{app}/envs/{env}/proposals/{number}:
    parameters: *numbered
    get:
      operationId: getProposal
      summary: One open proposal, and what it changes.
      responses:
        "200":
          description: The proposal.
          content:
            application/json:
              schema: {type: object, properties: {proposal: *proposal, changes: *changes}}
        default: *failure
  /apps/{app}/envs/{env}/proposals/{number}/approve:
    parameters: *numbered
    post:
      operationId: approveProposal
      summary: Releases another person's proposal; with `digest`, only if that is its own.
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {digest: {type: string}}}}}
      responses: *made
  /apps/{app}/envs/{env}/proposals/{number}/reject:
    parameters: *numbered
    post:
      operationId: rejectProposal
      summary: Ends a proposal without a release. Its author may do so too.
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {comment: *comment}}}}
      responses:
        "200": {description: It is closed.}
        default: *failure
  /apps/{app}/envs/{env}/instances:
    parameters: *scope
    get:
      operationId: listInstances
      summary: The instances and their receipts. Those of `default` are all of the app's.
      responses:
        "200":
          description: The rollout.
          content: {application/json: {schema: {$ref: "#/components/schemas/Rollout"}}}
        default: *failure
  /apps/{app}/envs/{env}/instances/events:
    parameters: *scope
    get:
      operationId: watchInstances
      summary: Pushes the rollout, now and at each release or receipt.
      responses:
        "200":
          description: Events named `instances`, each a Rollout. Connect again when the stream ends.
          content: &stream {text/event-stream: {schema: {type: string}}}
        default: *failure
  /apps/{app}/envs/{env}/files/{name}:
    parameters: &reading
      - *app
      - *env
      - {name: name, in: path, required: true, schema: {type: string}}
      - &reveal {$ref: "#/components/parameters/reveal"}
      - &instance {$ref: "#/components/parameters/instance"}
      - &ip {$ref: "#/components/parameters/ip"}
      - &label {$ref: "#/components/parameters/label"}
    get:
      operationId: getFile
      summary: A file as an instance gets it, laid over `default`.
      responses:
        "200": {description: The content., content: {text/plain: {schema: {type: string}}}}
        default: *failure
  /apps/{app}/envs/{env}/values/{name}:
    parameters: *reading
    get:
      operationId: getValues
      summary: A file's values as JSON, laid over `default`.
      responses:
        "200":
          description: The values.
          content:
            application/json:
              schema:
                type: object
                properties:
                  release: {type: integer}
                  default_release: {type: integer}
                  is_canary: {type: boolean}
                  values: {}
        default: *failure
  /apps/{app}/envs/{env}/events:
    parameters: [*app, *env, *reveal, *instance, *ip, *label]
    get:
      operationId: watchReleases
      summary: Pushes the files, now and at each release that is meant for this instance.
      parameters: [{name: file, in: query, schema: {type: string}, description: Send only this one.}]
      responses:
        "200":
          description: |
            Events named `release`, each `{release, default_release, is_canary, files}`, where
            `files` maps names to Content. An event named `failure`, with a `message`, stands for
            a release whose secrets cannot be revealed. Connect again when the stream ends.
          content: *stream
        default: *failure
  /tokens:
    get:
      operationId: listTokens
      summary: Every token's name and rights. For admins.
      responses:
        "200":
          description: The tokens.
          content:
            application/json:
              schema:
                type: object
                properties: {tokens: {type: array, items: &token {$ref: "#/components/schemas/Token"}}}
        default: *failure
    post:
      operationId: createToken
      summary: Makes a token. For admins. The first must be an admin's, and turns access control on.
      requestBody: {required: true, content: {application/json: {schema: *token}}}
      responses:
        "201":
          description: The token, which is not shown again.
          content: {application/json: {schema: {type: object, properties: {token: {type: string}}}}}
        default: *failure
  /tokens/{name}:
    delete:
      operationId: revokeToken
      summary: Revokes a token, and ends its streams. For admins.
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "204": {description: It is revoked.}
        default: *failure
  /audit:
    get:
      operationId: listAudit
      summary: The audit trail, newest first. For admins.
      parameters:
        - {name: before, in: query, schema: {type: integer}, description: The id to continue from.}
        - {name: limit, in: query, schema: {type: integer, default: 100}}
      responses:
        "200":
          description: The entries.
          content:
            application/json:
              schema:
                type: object
                properties:
                  entries:
                    type: array
                    items:
                      type: object
                      properties:
                        id: {type: integer}
                        time: {type: integer}
                        actor: {type: string}
                        action: {type: string, description: "A release's kind, `reveal`, `denied`, or another step."}
                        subject: {type: string, description: "`APP/ENV`, or a token's name."}
                        release: {type: [integer, "null"]}
                        details: &strings {type: array, items: {type: string}}
                        comment: {type: string}
        default: *failure

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, bearerFormat: "NAME:SECRET"}
    basic: {type: http, scheme: basic}
  parameters:
    app: {name: app, in: path, required: true, schema: {type: string}}
    env: {name: env, in: path, required: true, schema: {type: string}}
    reveal: {name: reveal, in: query, schema: {type: boolean, default: false}, description: Show secrets. Takes `read`.}
    instance: {name: instance, in: query, schema: {type: string}, description: Lists the client under this name of up to 128 bytes.}
    ip: {name: ip, in: query, schema: {type: string}, description: By default the connection's.}
    label: {name: label, in: query, schema: {type: string}, description: Up to 8 with commas between.}
  responses:
    Published:
      description: 201 with the new release, or 200 with the current one if nothing would change.
      content:
        application/json:
          schema: {type: object, properties: {release: *release, is_new: {type: boolean}, warnings: *problems}}
    Failure:
      description: A refusal.
      content:
        application/json:
          schema:
            type: object
            required: [error, message]
            properties:
              error:
                type: string
                description: |
                  400 `bad_request`; 401 `unauthorized`; 403 `forbidden`, `cross_origin`,
                  `loopback_only`; 404 `not_found`; 409 `conflict`, `canary_running`, `no_canary`,
                  `nothing_to_roll_back`, `review`, `in_use` with `instances`;
                  413 `too_large`; 422 `invalid`, with `problems`;
                  500 `no_key`, `internal`; 503 `unavailable`. A `conflict` has `base`, `current`,
                  the `releases` since the base and their `changes`.
              message: {type: string}
              problems: *problems
              base: {type: integer}
              current: {type: integer}
              releases: *releases
              changes: *changes
  schemas:
    Content:
      description: Text, or bytes that are not UTF-8.
      oneOf: [{type: string}, {type: object, required: [base64], properties: {base64: {type: string}}}]
    File:
      type: object
      properties:
        name: {type: string}
        format: {enum: [properties, yaml, toml, json, text]}
        has_secrets: {type: boolean}
        content: &content {$ref: "#/components/schemas/Content"}
    Draft:
      type: object
      description: It has `files` or `from`.
      properties:
        from:
          type: object
          description: Promotes the files of another environment of the app, which takes `read` there.
          required: [env]
          properties:
            env: {type: string}
            release: {type: integer, description: By default its stable one.}
            file: {type: string, description: "Only this file, leaving the others."}
        files:
          type: object
          description: The files to change, by name. Null removes one.
          additionalProperties: {oneOf: [*content, {type: "null"}]}
        remove_others: {type: boolean, default: false}
        canary: *audience
        comment: *comment
        base: *base
        request_id: *request
    Audience:
      type: object
      description: The instances that match any one rule.
      properties:
        labels: *strings
        addresses: {type: array, items: {type: string, examples: [10.1.2.3, 10.1.0.0/16]}}
        percent: {type: integer, minimum: 0, maximum: 100}
        auto_abort: {type: boolean, description: Abort as soon as an instance rejects it.}
    Release:
      type: object
      properties:
        number: {type: integer}
        kind: {type: string, examples: [publish, rollback, canary, promote, abort, reseal]}
        author: {type: string}
        time: {type: integer}
        comment: {type: string}
        files: {type: object, additionalProperties: {type: string}, description: Digests by name.}
        changed: *strings
        source: {type: [integer, "null"], description: The release whose files it took.}
        audience: {oneOf: [*audience, {type: "null"}]}
        writer: {type: [string, "null"], description: Who wrote a canary's files.}
        approver: {type: [string, "null"]}
        proposal: {type: [integer, "null"]}
        request_id: {type: [string, "null"]}
    Proposal:
      type: object
      properties:
        number: {type: integer}
        digest: {type: string}
        kind: {type: string}
        author: {type: string}
        time: {type: integer}
        comment: {type: string}
        base: {type: integer}
        changed: *strings
        source: {type: [integer, "null"]}
        audience: {oneOf: [*audience, {type: "null"}]}
        is_stale: {type: boolean, description: Whether a release has overtaken it.}
    Environment:
      type: object
      properties:
        app: {type: string}
        env: {type: string}
        stable: {oneOf: [*release, {type: "null"}]}
        canary: {oneOf: [*release, {type: "null"}]}
        is_protected: {type: boolean}
    Summary:
      allOf:
        - $ref: "#/components/schemas/Environment"
        - type: object
          properties:
            latest: {type: integer, description: The release to base a change on.}
            may_publish: {type: boolean}
            proposals: {type: integer, description: "In `/apps`, how many are open."}
    Problem:
      type: object
      properties: {file: {type: string}, line: {type: [integer, "null"]}, message: {type: string}}
    FileDiff:
      type: object
      properties:
        name: {type: string}
        change: {enum: [added, removed, changed]}
        diff: {type: string, description: A unified diff from the first `@@` on. Secrets are masked.}
    Rollout:
      type: object
      properties:
        environment: {$ref: "#/components/schemas/Environment"}
        default: {oneOf: [{$ref: "#/components/schemas/Environment"}, {type: "null"}]}
        instances:
          type: array
          items:
            type: object
            properties:
              app: {type: string}
              env: {type: string}
              instance:
                type: object
                properties: {name: {type: string}, address: {type: [string, "null"]}, labels: *strings}
              protocol: {type: string, examples: [native, apollo, spring, http]}
              file: {type: [string, "null"]}
              progress:
                enum: [pending, applied, rejected, fetched]
                description: Where it stands with the releases that are now meant for it.
              in_canary: {type: boolean}
              release: {type: integer, description: The release that its last receipt is about.}
              default_release: {type: integer}
              verdict: {enum: [starting, applied, rejected, fetched]}
              reason: {type: [string, "null"]}
              running:
                type: [object, "null"]
                description: What it goes on using after a rejection.
                properties: {release: {type: integer}, default_release: {type: integer}}
              blamed: {type: array, items: {type: string}, description: Each `APP/ENV` whose release it rejects.}
              note: {type: [string, "null"], description: Why it is pending.}
              time: {type: integer}
    Grant:
      type: object
      required: [right, app, env]
      properties:
        right: {enum: [view, read, publish]}
        app: {type: string, description: A name or `*`.}
        env: {type: string, description: A name or `*`.}
    Token:
      type: object
      required: [name]
      properties:
        name: {type: string}
        admin: {type: boolean}
        grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        apollo: {type: boolean, description: Whether it is also an Apollo access key.}
