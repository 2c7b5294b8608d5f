// The page's interface to the worker that holds the model.

export class Classifier {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  #lastCall = Promise.resolve();
  #pending;

  /** Start loading the model. `ready` resolves when it is loaded. */
  constructor(config, onProgress = () => {}) {
    this.#worker.onmessage = ({ data }) => {
      if ("progress" in data) onProgress(data.progress);
      else if ("error" in data) this.#pending.reject(new Error(data.error));
      else this.#pending.resolve(data.result);
    };
    this.#worker.onerror = (event) => {
      this.#pending.reject(new Error(event.message ?? "A script of the app failed to load."));
    };
    this.ready = this.#enqueueCall("loadModel", config, []);
  }

  /** Return the prediction for a File, or for an ImageBitmap, which is consumed. */
  async classifyImage(source) {
    await this.ready;
    return this.#enqueueCall("classifyImage", source, source instanceof Blob ? [] : [source]);
  }

  /** Call the worker after all earlier calls, because a session runs one input at a time. */
  #enqueueCall(method, argument, transfer) {
    const postCall = () =>
      new Promise((resolve, reject) => {
        this.#pending = { resolve, reject };
        this.#worker.postMessage({ method, argument }, transfer);
      });
    this.#lastCall = this.#lastCall.then(postCall, postCall);
    return this.#lastCall;
  }
}
