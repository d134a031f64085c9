name: instrbench
description: Count the instructions of a change and of its base, and fail if they grew too much.

inputs:
  base:
    description: The commit, branch or tag to compare with. By default, what the change starts from.
    default: ""
  args:
    description: More options for `instrbench compare`, such as `--limit 2% -k parse`.
    default: ""
  working-directory:
    description: The project's folder.
    default: .
  python:
    description: The Python that has the project's dependencies. By default an active or local environment.
    default: ""
  comment:
    description: Set to true to keep one comment on the pull request up to date.
    default: "false"
  token:
    description: The token that fetches the base, reads the description and writes the comment.
    default: ${{ github.token }}
  name:
    description: The name of the report's artifact and comment. Give each job of a matrix its own.
    default: instrbench

outputs:
  status:
    description: The exit status of `instrbench compare`.
    value: ${{ steps.compare.outputs.status }}
  reports:
    description: The folder that holds report.html, report.md and report.json.
    value: ${{ steps.compare.outputs.reports }}

# Inputs reach the scripts as variables. Pasted into `run`, they would be read as shell code.
runs:
  using: composite
  steps:
    - id: install
      name: Install Valgrind and instrbench
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"

    - id: base
      name: Find the base
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: '"$ACTION_PYTHON" "$GITHUB_ACTION_PATH/action/base.py"'

    # Neither the cache nor the upload may decide the job: both fail when a quota is used up.
    - name: Restore the base's build and counts
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/instrbench-cache
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ steps.base.outputs.commit }}-${{ github.run_id }}
        restore-keys: |
          ${{ inputs.name }}-${{ runner.arch }}-${{ steps.base.outputs.commit }}-
          ${{ inputs.name }}-${{ runner.arch }}-

    - id: compare
      name: Compare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_PYTHON: ${{ steps.install.outputs.python }}
        ACTION_BASE: ${{ steps.base.outputs.commit }}
        ACTION_DESCRIPTION: ${{ steps.base.outputs.description }}
        ACTION_PACKAGES: ${{ steps.install.outputs.packages }}
        GIT_CONFIG_GLOBAL: ${{ steps.base.outputs.gitconfig }}
        INPUT_ARGS: ${{ inputs.args }}
        INSTRBENCH_CACHE_DIR: ${{ runner.temp }}/instrbench-cache
      run: '"$ACTION_PYTHON" "$GITHUB_ACTION_PATH/action/compare.py"'

    - name: Keep the base's build and counts
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/instrbench-cache
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ steps.base.outputs.commit }}-${{ github.run_id }}

    - name: Keep the report
      continue-on-error: true
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.compare.outputs.reports }}
        overwrite: true

    - name: Comment
      if: inputs.comment == 'true'
      shell: bash
      env:
        ACTION_PYTHON: ${{ steps.install.outputs.python }}
        ACTION_REPORTS: ${{ steps.compare.outputs.reports }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: '"$ACTION_PYTHON" "$GITHUB_ACTION_PATH/action/comment.py"'

    - name: Give the verdict
      shell: bash
      env:
        ACTION_STATUS: ${{ steps.compare.outputs.status }}
      run: exit "$ACTION_STATUS"
