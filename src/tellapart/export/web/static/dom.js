// Helpers shared by the views. Labels and file names reach the page only as `textContent`.

export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

export function formatPercent(probability) {
  if (probability > 0.99) return ">99%";
  return probability < 0.01 ? "<1%" : `${Math.round(probability * 100)}%`;
}

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count} ${count === 1 ? singular : plural}`;

/** Show a notice above the photo until it is dismissed, replacing the previous one. */
export function showNotice(message, buttonText = "Dismiss", onClick = () => {}) {
  getElement("notice").hidden = false;
  getElement("notice-text").textContent = message;
  getElement("notice-button").textContent = buttonText;
  getElement("notice-button").onclick = () => {
    getElement("notice").hidden = true;
    onClick();
  };
}
