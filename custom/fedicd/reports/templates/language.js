
// Shows the first of the browser's languages that the page has.
{
  const root = document.documentElement;
  const versions = [...document.querySelectorAll("template[lang]")];
  const offered = [root.lang, ...versions.map((version) => version.lang)];
  const wanted = navigator.languages.map((tag) => tag.toLowerCase().split("-")[0]);
  const language = wanted.find((each) => offered.includes(each));
  const version = versions.find((each) => each.lang === language);
  if (version) {
    root.lang = language;
    document.title = version.title;
    document.getElementById("page").replaceChildren(version.content);
  }
}
